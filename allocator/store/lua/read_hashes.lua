-- Each of KEYS whole or, with ARGV, those fields of each.

local found = {}
for i, key in ipairs(KEYS) do
  found[i] = #ARGV > 0 and redis.call('HMGET', key, unpack(ARGV)) or redis.call('HGETALL', key)
end
return found
