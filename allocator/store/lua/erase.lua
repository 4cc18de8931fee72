-- Remove subjects from runs: the record and all that it added to the counters, and a page of its event ids.
--
-- Operation  a `Removal`
-- Its keys   the record's bucket and the event ids'
-- Its reply  0 once all the ids are gone, or else the cursor to go on from
-- Takes      from counters.lua: now, runs, operations, next_key, read_record, contribute_all, count_subjects,
--            save_counters
--            from journal.lua: append_to_journal

local PAGE = 500

local replies, room, at = {}, PAGE, 1
while at <= #operations do
  local number, field, cursor
  number, field, cursor, at = struct.unpack('<Hc8Bc0', operations, at)
  local run = runs[number]
  local key = next_key()
  local id_key = next_key()
  local record = redis.call('HGET', key, field)
  if record then
    local cell, _, state = read_record(run, record)
    local place = string.sub(record, 1, run.place_bytes)
    contribute_all(run, place, cell, state, -1)
    count_subjects(run, place, -1)
    redis.call('HDEL', key, field)
  end
  -- Also without a record: an earlier erasure may have been cut short.
  if room > 0 then
    local page, own = redis.call('HSCAN', id_key, cursor, 'COUNT', PAGE), {}
    for i = 1, #page[2], 2 do
      if string.sub(page[2][i], 1, #field) == field then
        own[#own + 1] = page[2][i]
      end
    end
    for first = 1, #own, PAGE do
      redis.call('HDEL', id_key, unpack(own, first, math.min(#own, first + PAGE - 1)))
    end
    cursor, room = page[1] == '0' and 0 or page[1], room - #page[2] / 2
  end
  replies[#replies + 1] = cursor
end
append_to_journal(KEYS[2], 'erasures', now, '')
save_counters()
return replies
