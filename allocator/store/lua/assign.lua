-- Find subjects, and enrol those that have a place and no record yet.
-- An operation's keys: the record's bucket, the link's if followed, and the subject's bucket in each rival run.
-- Its reply: the cell of an existing record, the handles linked to the subject, or one of these:
local ENROLLED, ABSENT, TAKEN = -1, -2, -3

local function obstacle(field, link_key, rivals)
  local found = link_key and redis.call('HGET', link_key, field)
  for i = last_key - rivals + 1, last_key do
    found = found or redis.call('HEXISTS', KEYS[i], field) == 1 and TAKEN
  end
  return found
end

local replies, count, at = {}, 0, 1
while at <= #operations do
  local run, field, follow, rivals, size, place, rest = struct.unpack('<Hc8BHBBc0', operations, at)
  local covariates = size > 0 and string.sub(operations, rest, rest + size - 1)
  run, place, follow, at = runs[run], place ~= '' and place, follow == 1, rest + size
  local key = next_key()
  local link_key = follow and next_key()
  last_key = last_key + rivals

  local reply
  if not place or follow or rivals > 0 then
    local record = redis.call('HGET', key, field)
    reply = record and struct.unpack('>I3', record) or obstacle(field, link_key, rivals) or not place and ABSENT
  end
  if not reply then
    if not run.joined then
      run.joined, run.stamp = {}, struct.pack('>i5', now - run.created)
    end
    if redis.call('HSETNX', key, field, place .. run.stamp .. (covariates or '')) == 1 then
      reply = ENROLLED
      run.joined[place] = (run.joined[place] or 0) + 1
      if covariates then
        contribute_all(run, place, struct.unpack('>I3', place), cmsgpack.unpack(covariates), 1)
      end
    else
      reply = struct.unpack('>I3', redis.call('HGET', key, field))
    end
  end
  count = count + 1
  replies[count] = reply
end

for _, run in ipairs(runs) do
  for place, joined in pairs(run.joined or {}) do
    count_subjects(run, place, joined)
  end
end
save_counters()
return replies
