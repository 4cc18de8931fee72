-- Append handles to a subject's list of other ids, and keep the older anchor. Returns what is stored.
-- KEYS: the link's bucket. ARGV: the subject's field, an anchor, then the handles.

local stored = redis.call('HGET', KEYS[1], ARGV[1]) or ARGV[2]
local anchor, others = string.sub(stored, 1, #ARGV[2]), string.sub(stored, #ARGV[2] + 1)
if struct.unpack('>I7', ARGV[2]) < struct.unpack('>I7', anchor) then
  anchor = ARGV[2]
end
local size, known = #ARGV[3], {}
for at = 1, #others, size do
  known[string.sub(others, at, at + size - 1)] = true
end
for i = 3, #ARGV do
  if not known[ARGV[i]] then
    others = others .. ARGV[i]
  end
end
redis.call('HSET', KEYS[1], ARGV[1], anchor .. others)
return anchor .. others
