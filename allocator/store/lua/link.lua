-- Append handles to a subject's list of other ids, and keep the older anchor. Returns what is stored.
-- KEYS   the link's bucket, then for the journal the shard's progress and journal.lua's
-- ARGV   the subject's field, an anchor, the time in milliseconds, the handles, then journal.lua's
-- Takes  from journal.lua: append_to_journal

local stored = redis.call('HGET', KEYS[1], ARGV[1]) or ARGV[2]
local anchor, others = string.sub(stored, 1, #ARGV[2]), string.sub(stored, #ARGV[2] + 1)
if struct.unpack('>I7', ARGV[2]) < struct.unpack('>I7', anchor) then
  anchor = ARGV[2]
end
local size, known = #ARGV[4], {}
for at = 1, #others, size do
  known[string.sub(others, at, at + size - 1)] = true
end
for i = 4, #ARGV - 3 do
  if not known[ARGV[i]] then
    others = others .. ARGV[i]
  end
end
redis.call('HSET', KEYS[1], ARGV[1], anchor .. others)
append_to_journal(KEYS[2], 'links', ARGV[3], '')
return anchor .. others
