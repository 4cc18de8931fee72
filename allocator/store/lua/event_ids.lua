-- What is remembered of an event's id, and how many ids one subject may have.
--
-- Takes  from subjects.py: TOKEN_IDS, OPEN_IDS
-- Gives  read_entry, write_entry, has_metric, with_metric, without_metric, has_room, take_room
--
-- An entry's field is the subject's field, then a hash of the event's name and id. It holds:
--   counted   a bit for each metric that has taken the event, so a browser's copy cannot block the backend's
--   amount    what an order was worth. Unknown for those that format 1 stored.
--   open      if the amount came without a token: when, in milliseconds since enrolment
--   refunded  the sum of the refunds that named this id, even before the order came; and `refunds`, their number
-- It is stored as `counted` in decimal if that is all, and else as a MessagePack array in the order above.

local function read_entry(key, field)
  local stored = redis.call('HGET', key, field)
  local counted = not stored and 0 or tonumber(stored)
  if counted then
    return { counted = counted, amount = false, open = false }
  end
  local parts = cmsgpack.unpack(stored)
  return { counted = parts[1], amount = parts[2], open = parts[3], refunded = parts[4], refunds = parts[5] }
end

local function write_entry(key, field, entry)
  local stored = entry.counted
  if entry.refunded then
    stored = cmsgpack.pack({ stored, entry.amount or false, entry.open or false, entry.refunded, entry.refunds })
  elseif entry.amount then
    stored = cmsgpack.pack({ stored, entry.amount, entry.open or nil })
  end
  redis.call('HSET', key, field, stored)
end

local function has_metric(bits, m)
  return bit.band(bits, bit.lshift(1, m - 1)) ~= 0
end

local function with_metric(bits, m)
  return bit.bor(bits, bit.lshift(1, m - 1))
end

local function without_metric(bits, m)
  return bit.band(bits, bit.bnot(bit.lshift(1, m - 1)))
end

-- A record's state counts the events that wrote an entry (see codec.py), those without a token apart, so
-- that a stranger cannot use up the backend's room. Page views leave room for orders, and orders for refunds.
local MOST_OPEN_IDS, MOST_IDS, MOST_WITH_ORDERS, MOST_WITH_REFUNDS = 1000, 10000, 20000, 30000

local function has_room(run, listeners, state, trusted, refund)
  if not trusted then
    return (state[OPEN_IDS] or 0) < MOST_OPEN_IDS
  end
  local held = state[TOKEN_IDS] or 0
  if held < MOST_IDS or refund then
    return held < MOST_WITH_REFUNDS
  end
  for i = 1, #listeners do
    if run.metrics[string.byte(listeners, i)].adds_values then
      return held < MOST_WITH_ORDERS
    end
  end
  return false
end

local function take_room(state, trusted)
  local slot = trusted and TOKEN_IDS or OPEN_IDS
  state[slot] = (state[slot] or 0) + 1
end
