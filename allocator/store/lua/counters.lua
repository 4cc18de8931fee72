-- The opening of every script that counts: the version check, the runs it concerns, and their counters.
-- KEYS: the shard's version and progress, then each run's counters and written, then the operations' keys.
-- ARGV: the caller's version, the runs (see layout.py), the operations (see operations.py), and
-- the caller's time in milliseconds, if it has one (see clock.py).

local version = tonumber(redis.call('GET', KEYS[1]))
if not version or version > tonumber(ARGV[1]) then
  return version or 0
end

local clock = redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
-- The caller's time is a little old, but does not jump when this clock does.
local CLOCK_TOLERANCE = 2000
local callers_now = tonumber(ARGV[4])
if callers_now and math.abs(now - callers_now) > CLOCK_TOLERANCE then
  now = callers_now
end
local runs, operations = cmsgpack.unpack(ARGV[2]), ARGV[3]
local last_key = 2 + 2 * #runs

local function next_key()
  last_key = last_key + 1
  return KEYS[last_key]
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

for index, run in ipairs(runs) do
  run.index = index
end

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
local function counters_of(run, place, part)
  part = string.char(part)
  if #place == 3 then
    return { counter(run, place .. '\0\0' .. part) }
  end
  local row = string.sub(place, 1, 4)
  local found = { counter(run, row .. '\0' .. part) }
  for i = 5, #place do
    found[#found + 1] = counter(run, row .. string.sub(place, i, i) .. part)
  end
  return found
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

local function save_counters()
  for index, run in ipairs(runs) do
    if run.counters then
      local size = 0
      for _ in pairs(run.counters) do
        size = size + 1
      end
      -- Each write gets a number, so that a reader can ask for what changed since it last looked.
      local number = redis.call('HINCRBY', KEYS[2], run.id, size) - size
      for name, sums in pairs(run.counters) do
        number = number + 1
        redis.call('HSET', KEYS[1 + 2 * index], name, cmsgpack.pack(sums))
        redis.call('ZADD', KEYS[2 + 2 * index], number, name)
      end
      if run.subjects then
        redis.call('HINCRBY', KEYS[2], run.id .. 'n', run.subjects)
      end
    end
  end
end
