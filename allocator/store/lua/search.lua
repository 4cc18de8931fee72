-- Which buckets have a field, and whom its subject is linked to. It writes nothing.
-- KEYS: the shard's version, then for each search the link's bucket and those to look in.
-- ARGV: the caller's version, then for each search the field and the number of buckets to look in.
-- Returns a later version, or for each search the link (or '') and the positions that have the field, from 0.
local SUBJECT_BYTES = 8

local version = tonumber(redis.call('GET', KEYS[1]))
if not version or version > tonumber(ARGV[1]) then
  return version or 0
end

local replies, link_at = {}, 2
for i = 2, #ARGV, 2 do
  local field, buckets, positions = ARGV[i], tonumber(ARGV[i + 1]), {}
  for position = 1, buckets do
    if redis.call('HEXISTS', KEYS[link_at + position], field) == 1 then
      positions[#positions + 1] = position - 1
    end
  end
  local link = redis.call('HGET', KEYS[link_at], string.sub(field, 1, SUBJECT_BYTES))
  replies[#replies + 1] = { link or '', positions }
  link_at = link_at + buckets + 1
end
return replies
