-- Take or renew a lease. KEYS: the lease. ARGV: who asks, and for how many milliseconds (0 gives it up).

local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then
  return false
end
return ARGV[2] == '0' and redis.call('DEL', KEYS[1]) or redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
