-- What one subject's record adds to the counters of each metric. The layout is described in layout.py.

local function read_record(run, record)
  local cell = struct.unpack('>I3', record)
  local enrolled, state_at = struct.unpack('>i5', record, run.place + 1)
  local state = state_at <= #record and cmsgpack.unpack(string.sub(record, state_at)) or {}
  return cell, run.created + enrolled, state
end

local function outcome(run, state, m)
  local total, cap = state[m] or 0, run.metrics[m].cap
  return cap and math.max(-cap, math.min(cap, total)) or total
end

-- sign is 1 to add the subject to metric m, and -1 to take it out again.
local function contribute(run, place, state, m, sign)
  local metric = run.metrics[m]
  local source = metric.numerator or m
  local x = metric.denominator and outcome(run, state, metric.denominator) or state[-m]
  if not state[source] and (not x or metric.denominator and x == 0) then
    return
  end
  local y = outcome(run, state, source)
  for _, sums in ipairs(counters_of(run, place, m)) do
    if state[source] then
      add(sums, 1, sign)
      if metric.type ~= 'conversion' then
        add(sums, 2, sign * y)
        add(sums, 3, sign * y, y)
      end
    end
    if metric.logs and y > 0 then
      local log = math.log(y)
      add(sums, 4, sign)
      add(sums, 5, sign * log)
      add(sums, 6, sign * log, log)
    end
    if x then
      add(sums, 7, sign)
      add(sums, 8, sign * x)
      add(sums, 9, sign * x, x)
      add(sums, 10, sign * y)
      add(sums, 11, sign * x, y)
    end
  end
end

local function contribute_all(run, place, cell, state, sign)
  for m, metric in ipairs(run.metrics) do
    if cell >= metric.since then
      contribute(run, place, state, m, sign)
    end
  end
end
