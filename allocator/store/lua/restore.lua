-- Store one run's records, counting each, or store counters as they are.
--
-- KEYS   after those of counters.lua: for records, the bucket of each
-- ARGV   those of counters.lua, with 'records' or 'counters' as the operations, then fields and values
-- Takes  from counters.lua: now (which it sets), runs, operations, next_key, counter, read_record,
--        count_subjects, contribute_all, save_counters

local run = runs[1]
for i = 5, #ARGV, 2 do
  local field, value = ARGV[i], ARGV[i + 1]
  if operations == 'counters' then
    local before, sums = counter(run, field)[1] or 0, cmsgpack.unpack(value)
    run.counters[field] = sums
    if string.sub(field, 5) == '\0\0' then
      run.subjects = (run.subjects or 0) + sums[1] - before
    end
  elseif redis.call('HSETNX', next_key(), field, value) == 1 then
    local cell, enrolled, state = read_record(run, value)
    local place = string.sub(value, 1, run.place_bytes)
    now = enrolled -- which the counters keep as their last enrolment
    count_subjects(run, place, 1)
    contribute_all(run, place, cell, state, 1)
  end
end
save_counters()
return {}
