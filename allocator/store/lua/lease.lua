-- Take or renew the monitor's lease, and store its checkpoint of the clock (see clock.py).
-- KEYS: the lease, the checkpoint. ARGV: who asks, for how many milliseconds (0 gives it up), the checkpoint.

local holder = redis.call('GET', KEYS[1])
if ARGV[2] == '0' then
  return holder == ARGV[1] and redis.call('DEL', KEYS[1])
end
-- A lease with more time left than it was given dates from before the clock went back. Its holder may be dead.
if holder and holder ~= ARGV[1] and redis.call('PTTL', KEYS[1]) <= tonumber(ARGV[2]) then
  return false
end
if ARGV[3] ~= '' then
  redis.call('SET', KEYS[2], ARGV[3])
end
return redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
