-- Which buckets have a subject's record or one of its orders, and whom the subject is linked to.
-- KEYS: the shard's version, then for each search the link's bucket and those to look in.
-- ARGV: the caller's version, then for each search the field, the number of buckets to look in, and for an
-- order the bits of each bucket's value metrics (4 bytes each).
-- Returns a later version, or for each search the link (or '') and the positions that have the field, from 0.
local SUBJECT_BYTES = 8

local version = tonumber(redis.call('GET', KEYS[1]))
if not version or version > tonumber(ARGV[1]) then
  return version or 0
end

-- An id that only a count has taken is no order: a stranger could have sent it. See event_ids.lua.
local function has_order(key, field, value_metrics)
  local stored = redis.call('HGET', key, field)
  return stored and (not tonumber(stored) or bit.band(tonumber(stored), value_metrics) ~= 0)
end

local replies, link_at = {}, 2
for i = 2, #ARGV, 3 do
  local field, buckets, bits, positions = ARGV[i], tonumber(ARGV[i + 1]), ARGV[i + 2], {}
  for position = 1, buckets do
    local key, found = KEYS[link_at + position], nil
    if bits == '' then
      found = redis.call('HEXISTS', key, field) == 1
    else
      found = has_order(key, field, struct.unpack('>I4', bits, 4 * position - 3))
    end
    if found then
      positions[#positions + 1] = position - 1
    end
  end
  local link = redis.call('HGET', KEYS[link_at], string.sub(field, 1, SUBJECT_BYTES))
  replies[#replies + 1] = { link or '', positions }
  link_at = link_at + buckets + 1
end
return replies
