-- Store an empty key for a while. KEYS: the key. ARGV: for how many seconds.

return redis.call('SET', KEYS[1], '', 'EX', ARGV[1])
