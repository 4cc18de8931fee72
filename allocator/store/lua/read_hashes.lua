-- Read many hashes in one call. KEYS: the hashes. ARGV: the fields to read of each, or nothing for all.

local found = {}
for i, key in ipairs(KEYS) do
  found[i] = #ARGV > 0 and redis.call('HMGET', key, unpack(ARGV)) or redis.call('HGETALL', key)
end
return found
