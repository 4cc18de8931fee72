-- Find subjects, and enrol those that have a place and no record yet.
--
-- Operation  an `Enrolment`
-- Its keys   the record's bucket in each tier, the link's if followed, and the subject's buckets in the rival runs
-- Its reply  the cell of an existing record, the handles linked to the subject, ENROLLED, ABSENT or TAKEN
-- Takes      from version.lua: version
--            from counters.lua: now, runs, operations, next_key, find_record, count_subjects,
--            contribute_all, save_counters
--            from journal.lua: append_to_journal
--            from subjects.py: ENROLLED, ABSENT, TAKEN

-- Whether another run of the layer has the subject. It uses up the rivals' keys either way.
local function is_taken(field, rivals, worth_asking)
  local taken = false
  for _ = 1, rivals do
    local key = next_key()
    taken = taken or worth_asking and redis.call('HEXISTS', key, field) == 1
  end
  return taken
end

local replies, count, at = {}, 0, 1
local mask, rows, any_new = {}, 0, false -- which of the journal's rows are of subjects without a record
while at <= #operations do
  local run, field, follow, has_row, rivals, age, size, place, rest = struct.unpack('<Hc8BBHI4BBc0', operations, at)
  local covariates = size > 0 and string.sub(operations, rest, rest + size - 1)
  run, place, follow, at = runs[run], place ~= '' and place, follow == 1, rest + size

  local key, record, reply
  if place and not follow and rivals == 0 and not run.tiers then
    key = next_key() -- the write will tell whether there is a record
  else
    key, record = find_record(run, field)
    local link_key = follow and next_key()
    reply = record and struct.unpack('>I3', record) or link_key and redis.call('HGET', link_key, field)
    if is_taken(field, rivals, not reply) then
      reply = TAKEN
    elseif not reply and not place then
      reply = ABSENT
    end
  end
  if not reply then
    if not run.joined then
      run.joined, run.stamp = {}, struct.pack('>i5', now - run.created)
      -- A caller that does not know of an appended variant or tier yet would misread or miss this record.
      if (#run.blocks > 1 or run.tiers) and version < tonumber(ARGV[1]) then
        redis.call('SET', KEYS[1], ARGV[1])
      end
    end
    local stamp = age > 0 and struct.pack('>i5', math.max(now - age - run.created, 0)) or run.stamp
    if redis.call('HSETNX', key, field, place .. stamp .. (covariates or '')) == 1 then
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
  if has_row == 1 then
    rows = rows + 1
    if reply == ENROLLED or reply == ABSENT then
      mask[rows], any_new = '1', true
    else
      mask[rows] = '0'
    end
  end
end
if any_new then
  append_to_journal(KEYS[2], 'enrolments', now, table.concat(mask))
end

for _, run in ipairs(runs) do
  for place, joined in pairs(run.joined or {}) do
    count_subjects(run, place, joined)
  end
end
save_counters()
return replies
