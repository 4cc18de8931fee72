-- SET, as a script, because a script can be allowed to run when memory is full.
-- KEYS: the key. ARGV: its value, then SET's options.

return redis.call('SET', KEYS[1], unpack(ARGV))
