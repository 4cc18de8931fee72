-- Run a command on KEYS[2] only while KEYS[1] exists, so that a late write cannot outlive a deleted run.
-- ARGV: the command, then its arguments after the key.

return redis.call('EXISTS', KEYS[1]) == 1 and redis.call(ARGV[1], KEYS[2], unpack(ARGV, 2))
