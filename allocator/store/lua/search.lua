-- Which buckets have a subject's record, balance, order or refund, and whom the subject is linked to.
--
-- KEYS     the shard's version, then for each search the link's bucket and those to look in
-- ARGV     the caller's version, then for each search: the field, the number of buckets, what is sought, and
--          unless that is the record, 5 bytes a bucket (the bits of the metrics, and where a state begins)
-- Returns  for each search the link (or '') and the positions that have the field, from 0
-- Takes    from search.py: RECORD, BALANCE, REFUND

local SUBJECT_BYTES = 8

-- A stranger could have sent an id that only a count has taken, or a refund's as an order. See event_ids.lua.
local function has_id(stored, metrics, sought)
  if tonumber(stored) then
    return bit.band(tonumber(stored), metrics) ~= 0
  end
  local counted, _, open = unpack(cmsgpack.unpack(stored))
  if sought == REFUND then
    return not open
  end
  return bit.band(counted, metrics) ~= 0 -- else it holds only the refunds that wait for the order
end

local function has_balance(record, metrics, state_at)
  local state = #record > state_at and cmsgpack.unpack(string.sub(record, state_at + 1)) or {}
  for m = 1, 32 do
    if bit.band(metrics, bit.lshift(1, m - 1)) ~= 0 and (state[m] or 0) > 0 then
      return true
    end
  end
  return false
end

local replies, link_at = {}, 2
for i = 2, #ARGV, 4 do
  local field, buckets, sought, details = ARGV[i], tonumber(ARGV[i + 1]), tonumber(ARGV[i + 2]), ARGV[i + 3]
  local positions = {}
  for position = 1, buckets do
    local key, found = KEYS[link_at + position], nil
    if sought == RECORD then
      found = redis.call('HEXISTS', key, field) == 1
    else
      local stored = redis.call('HGET', key, field)
      local metrics, state_at = struct.unpack('>I4B', details, 5 * position - 4)
      if sought == BALANCE then
        found = stored and has_balance(stored, metrics, state_at)
      else
        found = stored and has_id(stored, metrics, sought)
      end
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
