-- Apply events to subjects' records and to the counters, together, so that a retry cannot count twice.
-- An operation's keys: the record's bucket, the link's if followed, and the id's if there is one.
-- Its reply: the handles linked to the subject, or one of these:
local UNMATCHED, DUPLICATE, COUNTED = 0, 1, 2

local NOT_ENROLLED, BEFORE_ENROLMENT, WINDOW_CLOSED, AFTER_STOP, NEEDS_TOKEN = 1, 2, 3, 4, 5
local MISSED_GROUP = 255
local SKEW = 5000

local function why_not(run, metric, trusted, cell, enrolled, time)
  if metric.token and not trusted then
    return NEEDS_TOKEN
  elseif run.stopped and time > run.stopped then
    return AFTER_STOP
  elseif not cell or cell < metric.since then
    return NOT_ENROLLED
  elseif time < enrolled - SKEW then
    return BEFORE_ENROLMENT
  elseif time > enrolled + metric.window then
    return WINDOW_CLOSED
  end
end

-- The histogram of reporting delays, which delays.py describes and reads.
local DELAY_GROUP, CLASSES_A_COUNTER, LAST_CLASS, SHORTEST_DELAY = 247, 8, 63, 250

local function count_delay(run, cell, m, delay)
  local class = math.min(LAST_CLASS, math.floor(2 * math.log(delay / SHORTEST_DELAY) / math.log(2)))
  local group = DELAY_GROUP + math.floor(class / CLASSES_A_COUNTER)
  local name = struct.pack('>I3BBB', run.first_epoch, group, cell % run.variants, m)
  add(counter(run, name), class % CLASSES_A_COUNTER + 1, 1)
end

local function net(total, value)
  -- 0.1 + 0.2 - 0.3 must be a full refund, not a purchase of 5e-17.
  local sum = total + value
  return math.abs(sum) < 1e-12 * math.abs(value) and 0 or sum
end

local function change(run, place, cell, state, m, total)
  local moved = run.metrics[m].moves
  for _, other in ipairs(moved) do
    if cell >= run.metrics[other].since then
      contribute(run, place, state, other, -1)
    end
  end
  state[m] = total
  for _, other in ipairs(moved) do
    if cell >= run.metrics[other].since then
      contribute(run, place, state, other, 1)
    end
  end
end

local function apply(run, key, field, record, listeners, value, id_key, id, time, trusted)
  local cell, enrolled, state
  if record then
    cell, enrolled, state = read_record(run, record)
  end
  -- An id remembers which metrics it has changed: a browser's copy must not block the backend's.
  local seen = record and id and tonumber(redis.call('HGET', id_key, field .. id)) or 0
  local reply, now_seen = UNMATCHED, seen
  for i = 1, #listeners do
    local m = string.byte(listeners, i)
    local metric, mask = run.metrics[m], bit.lshift(1, m - 1)
    local once = metric.type == 'conversion'
    local reason = why_not(run, metric, trusted, cell, enrolled, time)
    if (once and record and state[m]) or bit.band(seen, mask) ~= 0 then
      reply = math.max(reply, DUPLICATE)
    elseif reason then
      add(counter(run, struct.pack('>I3BBB', run.first_epoch, MISSED_GROUP, 0, m)), reason, 1)
    else
      local total = once and 1 or net(state[m] or 0, metric.type == 'value' and value or 1)
      change(run, string.sub(record, 1, run.place), cell, state, m, total)
      if now - time >= SHORTEST_DELAY and value >= 0 then
        count_delay(run, cell, m, now - time)
      end
      reply, now_seen = COUNTED, once and now_seen or now_seen + mask
    end
  end
  if reply == COUNTED then
    redis.call('HSET', key, field, string.sub(record, 1, run.place + 5) .. cmsgpack.pack(state))
    if id and now_seen ~= seen then
      redis.call('HSET', id_key, field .. id, now_seen)
    end
  end
  return reply
end

local replies, at = {}, 1
while at <= #operations do
  local run, field, follow, trusted, dated, time, value, size, listeners, rest =
    struct.unpack('<Hc8BBBddBBc0', operations, at)
  local id = size > 0 and string.sub(operations, rest, rest + size - 1)
  at = rest + size
  local key = next_key()
  local link_key = follow == 1 and next_key()
  local id_key = id and next_key()
  local record = redis.call('HGET', key, field)
  replies[#replies + 1] = not record and link_key and redis.call('HGET', link_key, field)
    or apply(runs[run], key, field, record, listeners, value, id_key, id, dated == 1 and time or now, trusted == 1)
end
save_counters()
return replies
