-- Append an entry to a shard's stream, for the drain to take. journal.py describes entries.
--
-- KEYS   the last is the stream
-- ARGV   the last three are the rows (or '', to append nothing), the names of the attributes that they keep,
--        and the most bytes that may wait in the stream
-- Gives  append_to_journal

-- `progress` is the shard's hash, which has the bytes that wait. `mask` has a 1 for each row that counts.
local function append_to_journal(progress, name, time, mask)
  local rows, attributes, limit = unpack(ARGV, #ARGV - 2)
  if rows == '' then
    return
  end
  local size = #rows + #mask + #attributes + ENTRY_BYTES
  local waiting = redis.call('HINCRBY', progress, 'journal', size)
  -- A stalled drain must not fill Redis. The gap is recorded, so that no figure rests on it.
  if waiting > tonumber(limit) and waiting > size and name ~= 'links' and name ~= 'erasures' then
    redis.call('HSET', progress, 'journal', waiting - size, 'journal_gap', time)
  else
    redis.call('XADD', KEYS[#KEYS], '*', 't', name, 'w', time, 'r', rows, 'm', mask, 'a', attributes)
  end
end
