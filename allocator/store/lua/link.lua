-- Append handles to a subject's list of other ids, and keep the older anchor. links.py describes what is stored.
--
-- KEYS     the link's bucket, then for the journal the shard's progress and journal.lua's
-- ARGV     the subject's field, an anchor, the time in milliseconds, 1 if the first handle claims this id,
--          the handles, then journal.lua's
-- Returns  what is stored, or nothing if the claim is refused
-- Takes    from journal.lua: append_to_journal

local size, anchor_size = #ARGV[5], #ARGV[2]
local stored = redis.call('HGET', KEYS[1], ARGV[1]) or ARGV[2]
local anchor, others = string.sub(stored, 1, anchor_size), string.sub(stored, anchor_size + 1)
local claimed
if #others % size == 1 then
  claimed, others = string.sub(others, -1) == '1', string.sub(others, 1, -2)
else
  -- Formats 1 and 2 did not say. A login met the anchor first, and any other id met its login first.
  claimed = others ~= '' and string.sub(others, 1, size) ~= string.sub(anchor, -size)
end

local known = {}
for at = 1, #others, size do
  known[string.sub(others, at, at + size - 1)] = true
end
if ARGV[4] == '1' then
  if claimed and not known[ARGV[5]] then
    return false
  end
  -- An id whose first link had it as the subject is a login, which any number of devices may name.
  claimed = claimed or others == ''
end
for i = 5, #ARGV - 3 do
  if not known[ARGV[i]] then
    others = others .. ARGV[i]
  end
end
if struct.unpack('>I7', ARGV[2]) < struct.unpack('>I7', anchor) then
  anchor = ARGV[2]
end
stored = anchor .. others .. (claimed and '1' or '0')
redis.call('HSET', KEYS[1], ARGV[1], stored)
append_to_journal(KEYS[2], 'links', ARGV[3], '')
return stored
