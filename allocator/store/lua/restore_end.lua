-- Replace the installation's state, which ends the restore. Returns the version, or false if another took over.
-- KEYS: state. ARGV: this restore's name, then fields and values.

if redis.call('HGET', KEYS[1], 'restoring') ~= ARGV[1] then
  return false
end
-- These only ever rise, so that nothing a running server remembers can pass for current.
local rising = redis.call('HMGET', KEYS[1], 'version', 'serial', 'last_run')
redis.call('DEL', KEYS[1])
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
redis.call('HSET', KEYS[1], 'restored', ARGV[1], 'version', rising[1] + 1, 'serial', rising[2] or 0, 'last_run', rising[3])
return rising[1] + 1
