-- Tallies of events: why they did not count, and how late they came. From counters.lua: counter, add.

-- In the order of MISSED_REASONS in layout.py.
local NOT_ENROLLED, BEFORE_ENROLMENT, WINDOW_CLOSED, AFTER_STOP, NEEDS_TOKEN = 1, 2, 3, 4, 5
local NOTHING_TO_REFUND, TOO_MANY_EVENTS = 6, 7
local MISSED_GROUP = 255

local function count_missed(run, m, reason, events)
  add(counter(run, struct.pack('>I3BBB', run.first_epoch, MISSED_GROUP, 0, m)), reason, events)
end

-- The histogram of reporting delays, which delays.py describes and reads.
local DELAY_GROUP, CLASSES_A_COUNTER, LAST_CLASS, SHORTEST_DELAY = 247, 8, 63, 250

local function count_delay(run, cell, m, delay)
  local class = math.min(LAST_CLASS, math.floor(2 * math.log(delay / SHORTEST_DELAY) / math.log(2)))
  local group = DELAY_GROUP + math.floor(class / CLASSES_A_COUNTER)
  local name = struct.pack('>I3BBB', run.first_epoch, group, cell % run.variants, m)
  add(counter(run, name), class % CLASSES_A_COUNTER + 1, 1)
end
