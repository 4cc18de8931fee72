-- Set fields of the installation's state, and raise its version past ARGV[1]. Returns the version.
-- KEYS: state. ARGV: a version, HSET or HSETNX, then fields and values.

for i = 3, #ARGV, 2 do
  redis.call(ARGV[2], KEYS[1], ARGV[i], ARGV[i + 1])
end
local version = math.max(tonumber(redis.call('HGET', KEYS[1], 'version')) or 0, tonumber(ARGV[1])) + 1
redis.call('HSET', KEYS[1], 'version', version)
return version
