-- Note how many buckets of a run are left to free. KEYS: garbage. ARGV: its entry, the number.

local left = tonumber(redis.call('HGET', KEYS[1], ARGV[1]))
if ARGV[2] == '0' then
  redis.call('HDEL', KEYS[1], ARGV[1])
elseif left and left > tonumber(ARGV[2]) then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
end
return 0
