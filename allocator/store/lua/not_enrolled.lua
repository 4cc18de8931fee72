-- Tally events whose subjects a search did not find.
--
-- Operation  a `Miss`, which has no keys and no reply
-- Takes      from counters.lua: runs, operations, save_counters
--            from tallies.lua: count_missed
--            from subjects.py: NOT_ENROLLED

for at = 1, #operations, struct.size('<HBd') do
  local run, m, events = struct.unpack('<HBd', operations, at)
  count_missed(runs[run], m, NOT_ENROLLED, events)
end
save_counters()
return {}
