-- How much a refund takes back from a subject's total. counts/rules.py states the rule.
--
-- Takes  from tallies.lua: count_missed
--        from event_ids.lua: has_metric. An `order` is one of its entries.
--        from subjects.py: REFUND_TOLERANCE, NOTHING_TO_REFUND
-- Gives  remainder, take_by_id, take_without_id, after_refunds, after_correction

-- In a record's state: by metric, the refunds that named no order and found too little to take back.
local WAITING, MOST_WAITING = 103, 10

local function remainder(amount, refunded)
  refunded = refunded or 0
  local left = amount - refunded
  return left > REFUND_TOLERANCE * refunded and left or 0
end

-- An order whose amount is unknown is bounded by the subject's total alone.
local function take_by_id(state, m, amount, order)
  local left = not has_metric(order.counted, m) and 0 or order.amount and remainder(order.amount, order.refunded)
  return math.min(amount, left or amount, remainder(state[m] or 0))
end

-- `tallied` says that the refund is in the tally of those that found nothing.
local function wait_for_order(state, m, amount, age, tallied)
  state[WAITING] = state[WAITING] or {}
  local waiting = state[WAITING][m] or {}
  state[WAITING][m] = waiting
  waiting[#waiting + 1] = { amount, age, tallied }
  if #waiting > MOST_WAITING then
    table.remove(waiting, 1)
  end
end

-- What is not there to take waits, because the order may be in tonight's batch. `age` is since enrolment.
local function take_without_id(state, m, amount, age)
  local taken = math.min(amount, remainder(state[m] or 0))
  if remainder(amount, taken) > 0 then
    wait_for_order(state, m, amount - taken, age, taken == 0)
  end
  return taken
end

-- What is left of an order after the refunds that overtook it, which have now counted after all.
local function after_refunds(run, state, m, value, age, order)
  if order and order.refunded and value > 0 then
    value = remainder(value, order.refunded)
    count_missed(run, m, NOTHING_TO_REFUND, -order.refunds)
  end
  local waiting = state[WAITING] and state[WAITING][m]
  if not waiting then
    return value
  end
  local still = {}
  for _, refund in ipairs(waiting) do
    local amount, refund_age, tallied = unpack(refund)
    if age < refund_age and value > 0 then
      if tallied then
        count_missed(run, m, NOTHING_TO_REFUND, -1)
      end
      value, amount, tallied = remainder(value, amount), remainder(amount, value), false
    end
    if amount > 0 then
      still[#still + 1] = { amount, refund_age, tallied }
    end
  end
  state[WAITING][m] = still[1] and still
  return value
end

-- The subject's total once an order that a browser sent is worth `value`. Only the difference is applied,
-- because refunds that named no order may have taken from it.
local function after_correction(run, state, m, value, age, order)
  local total, old, new = state[m] or 0, remainder(order.amount, order.refunded), remainder(value, order.refunded)
  if new >= old then
    return total + after_refunds(run, state, m, new - old, age)
  end
  local excess = remainder(old, total + new)
  if excess > 0 then
    -- They took more than there was. Their times are not kept, but they came after the browser's copy.
    wait_for_order(state, m, excess, order.open, false)
  end
  return remainder(total + new, old)
end
