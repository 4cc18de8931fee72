-- Append handles to a subject's list of other ids, keeping the order in which it met them. Returns the list.
-- KEYS: the link's bucket. ARGV: the subject's field, then the handles.

local others = redis.call('HGET', KEYS[1], ARGV[1]) or ''
local size, known = #ARGV[2], {}
for at = 1, #others, size do
  known[string.sub(others, at, at + size - 1)] = true
end
for i = 2, #ARGV do
  if not known[ARGV[i]] then
    others = others .. ARGV[i]
  end
end
redis.call('HSET', KEYS[1], ARGV[1], others)
return others
