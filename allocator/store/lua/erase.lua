-- Remove subjects from runs: the record, its event ids, and all that it added to the counters.
-- An operation's keys: the record's bucket and the ids'. Its reply: 1 if there was a record.

local replies = {}
for at = 1, #operations, 10 do
  local number, field = struct.unpack('<Hc8', operations, at)
  local run = runs[number]
  local key = next_key()
  local id_key = next_key()
  local record = redis.call('HGET', key, field)
  if record then
    local cell, _, state = read_record(run, record)
    local place = string.sub(record, 1, run.place)
    contribute_all(run, place, cell, state, -1)
    count_subjects(run, place, -1)
    redis.call('HDEL', key, field)
    for _, id in ipairs(redis.call('HKEYS', id_key)) do
      if string.sub(id, 1, #field) == field then
        redis.call('HDEL', id_key, id)
      end
    end
  end
  replies[#replies + 1] = record and 1 or 0
end
save_counters()
return replies
