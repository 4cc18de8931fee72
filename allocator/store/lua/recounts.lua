-- Change a run's stored recount, unless the run has been deleted. recounts.py describes the fields.
-- KEYS: the run's epochs, its recount, the recounter's lease. ARGV: an operation, then its arguments.
--   raise FIELD TIME        sets the field to the time, unless it holds a later one
--   write HOLDER FIELD ...  sets fields and values, unless another recounter has taken the lease

if redis.call('EXISTS', KEYS[1]) == 0 then
  return false
end
if ARGV[1] == 'raise' then
  local held = tonumber(redis.call('HGET', KEYS[2], ARGV[2])) or 0
  return held < tonumber(ARGV[3]) and redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
end
local holder = redis.call('GET', KEYS[3])
return (not holder or holder == ARGV[2]) and redis.call('HSET', KEYS[2], unpack(ARGV, 3))
