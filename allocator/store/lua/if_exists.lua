-- Run a command only while a run exists, so that a late write cannot outlive its deletion.
-- KEYS: a key of the run, the command's key. ARGV: the command, then its arguments after the key.

return redis.call('EXISTS', KEYS[1]) == 1 and redis.call(ARGV[1], KEYS[2], unpack(ARGV, 2))
