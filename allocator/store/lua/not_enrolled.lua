-- Tally events whose subjects a search did not find. It follows counters.lua and tallies.lua.
-- An operation is a run, a metric and a number of events.

for at = 1, #operations, 11 do
  local run, m, events = struct.unpack('<HBd', operations, at)
  count_missed(runs[run], m, NOT_ENROLLED, events)
end
save_counters()
return {}
