-- A write that changes nothing, for WAIT to wait for. Unlike a plain SET, it runs when memory is full.

return redis.call('SET', KEYS[1], 1)
