-- Tallies of events: why they did not count, and how late they came.
--
-- Takes  from counters.lua: counter, add
--        from subjects.py: MISSED_GROUP, DELAY_GROUP
-- Gives  count_missed, count_delay, SHORTEST_DELAY

local function count_missed(run, m, reason, events)
  add(counter(run, struct.pack('>I3BBB', run.first_epoch, MISSED_GROUP, 0, m)), reason, events)
end

-- As `Cells.split` in codec.py.
local function variant_of(run, cell)
  for _, block in ipairs(run.blocks) do
    local first_cell, variants = unpack(block)
    if cell >= first_cell then
      return (cell - first_cell) % variants
    end
  end
end

-- The histogram of reporting delays, which tallies.py describes and reads.
local CLASSES_A_COUNTER, LAST_CLASS, SHORTEST_DELAY = 8, 63, 250

local function count_delay(run, cell, m, delay)
  local class = math.min(LAST_CLASS, math.floor(2 * math.log(delay / SHORTEST_DELAY) / math.log(2)))
  local group = DELAY_GROUP + math.floor(class / CLASSES_A_COUNTER)
  local name = struct.pack('>I3BBB', run.first_epoch, group, variant_of(run, cell), m)
  add(counter(run, name), class % CLASSES_A_COUNTER + 1, 1)
end
