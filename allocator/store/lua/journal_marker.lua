-- Change which journal the installation has, unless someone else has just done so. Returns whether it did.
-- KEYS: state, the drain's progress. ARGV: the location that it had, then fields of the state and values.

if (redis.call('HGET', KEYS[1], 'journal') or '') ~= ARGV[1] then
  return 0
end
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('HINCRBY', KEYS[1], 'version', 1)
redis.call('DEL', KEYS[2])
return 1
