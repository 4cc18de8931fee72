-- What every script that counts has after version.lua: the runs it concerns, and their counters.
-- codec.py describes records, places and counters.
--
-- KEYS     the shard's version and progress, each run's counters and written, then the operations' keys
-- ARGV     the caller's version, the runs (`ScriptRun`s, with no metrics if none can move), the operations
--          (see operations.py), and the caller's time in milliseconds, if it has one (see redis/clock.py)
-- Gives    now, runs, operations, next_key, find_record, key_in_tier, counter, add, count_subjects,
--          read_record, contribute, contribute_all, save_counters

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- The caller's time is a little old, but does not jump when this clock does.
local CLOCK_TOLERANCE = 2000
local callers_now = tonumber(ARGV[4])
if callers_now and math.abs(now - callers_now) > CLOCK_TOLERANCE then
  now = callers_now
end
local runs, operations = cmsgpack.unpack(ARGV[2]), ARGV[3]
for index, run in ipairs(runs) do
  run.index = index
end

local last_key = 2 + 2 * #runs

local function next_key()
  last_key = last_key + 1
  return KEYS[last_key]
end

-- Uses up a subject's bucket in each of the run's tiers, of which the newest comes first (see keys.py).
-- Gives the one that has its record, or else the newest; the record; and that tier's place among them.
local function find_record(run, field)
  local first = last_key + 1
  last_key = last_key + (run.tiers or 1)
  for at = first, last_key do
    local record = redis.call('HGET', KEYS[at], field)
    if record then
      return KEYS[at], record, at - first
    end
  end
  return KEYS[first], false, 0
end

-- Uses up a key for each tier too, and gives the one at that place.
local function key_in_tier(run, tier)
  local key = KEYS[last_key + 1 + tier]
  last_key = last_key + (run.tiers or 1)
  return key
end

-- A counter is read once a call, changed in place, and written by save_counters.
local function counter(run, name)
  run.counters = run.counters or {}
  local sums = run.counters[name]
  if not sums then
    local stored = redis.call('HGET', KEYS[1 + 2 * run.index], name)
    sums = stored and cmsgpack.unpack(stored) or {}
    run.counters[name] = sums
  end
  return sums
end

-- Split a double into two of 26 bits, whose products are exact. The factor is 2^27 + 1.
local function halves(a)
  local scaled = 134217729 * a
  local high = scaled - (scaled - a)
  return high, a - high
end

-- Add a·b to a sum held as two doubles (Dekker's product, Knuth's sum). With one double, a huge value
-- and its refund would leave a sum of squares that is mostly rounding error.
local function add(sums, slot, a, b)
  local low_at = 2 * slot
  for i = #sums + 1, low_at do
    sums[i] = 0
  end
  local term, low = a, sums[low_at]
  if b then
    local a1, a2 = halves(a)
    local b1, b2 = halves(b)
    term = a * b
    low = low + (((a1 * b1 - term) + a1 * b2 + a2 * b1) + a2 * b2)
  end
  local old = sums[low_at - 1]
  local high = old + term
  local taken = high - old
  low = low + ((old - (high - taken)) + (term - taken))
  local total = high + low
  sums[low_at - 1], sums[low_at] = total, low - (total - high)
end

-- The counters that a subject is in: one for everyone, and one for each of its segments.
-- The subjects of one call share few places, so each list is made once.
local function counters_of(run, place, part)
  run.by_place = run.by_place or {}
  local by_part = run.by_place[place]
  if not by_part then
    by_part = {}
    run.by_place[place] = by_part
  end
  if not by_part[part] then
    local row, suffix = #place == 3 and place .. '\0' or string.sub(place, 1, 4), string.char(part)
    local found = { counter(run, row .. '\0' .. suffix) }
    for i = 5, #place do
      found[#found + 1] = counter(run, row .. string.sub(place, i, i) .. suffix)
    end
    by_part[part] = found
  end
  return by_part[part]
end

local function count_subjects(run, place, change)
  run.subjects = (run.subjects or 0) + change
  for _, sums in ipairs(counters_of(run, place, 0)) do
    add(sums, 1, change)
    if change > 0 then
      sums[3], sums[4] = math.max(sums[3] or 0, now), 0
    end
  end
end

-- A record's cell, its time of enrolment and its state.
local function read_record(run, record)
  local cell = struct.unpack('>I3', record)
  local enrolled, state_at = struct.unpack('>i5', record, run.place_bytes + 1)
  local state = state_at <= #record and cmsgpack.unpack(string.sub(record, state_at)) or {}
  return cell, run.created + enrolled, state
end

local function outcome(run, state, m)
  local total, cap = state[m] or 0, run.metrics[m].cap
  return cap and math.max(-cap, math.min(cap, total)) or total
end

-- Add a subject to the sums of metric m, or with a sign of -1 take it out. `Sum` in codec.py names the slots.
-- y is the subject's outcome, and x its covariate or, in a ratio, its denominator.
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
      if not metric.once then
        add(sums, 2, sign * y)
        add(sums, 3, sign * y, y)
      end
    end
    if metric.keeps_logs and y > 0 then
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

-- A call costs more than an argument, so pairs of arguments go together, as far as Lua's stack allows.
local MOST_UNPACKED = 4000

local function call_with_all(command, key, arguments)
  for first = 1, #arguments, MOST_UNPACKED do
    redis.call(command, key, unpack(arguments, first, math.min(first + MOST_UNPACKED - 1, #arguments)))
  end
end

local function save_counters()
  for index, run in ipairs(runs) do
    if run.counters then
      local list, size = {}, 0
      for name, sums in pairs(run.counters) do
        size = size + 1
        list[2 * size - 1], list[2 * size] = name, cmsgpack.pack(sums)
      end
      call_with_all('HSET', KEYS[1 + 2 * index], list)
      -- Each write gets a number, so that a reader can ask for what changed since it last looked.
      local before = redis.call('HINCRBY', KEYS[2], run.id, size) - size
      for at = 1, size do
        list[2 * at - 1], list[2 * at] = before + at, list[2 * at - 1]
      end
      call_with_all('ZADD', KEYS[2 + 2 * index], list)
      if run.subjects then
        redis.call('HINCRBY', KEYS[2], run.id .. 'n', run.subjects)
      end
    end
  end
end
