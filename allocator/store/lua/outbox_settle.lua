-- Remove a webhook message, or store it for another attempt.
-- KEYS: outbox, due. ARGV: its id and, for another attempt, the message and the time.

if ARGV[2] then
  redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
  return redis.call('ZADD', KEYS[2], ARGV[3], ARGV[1])
end
redis.call('HDEL', KEYS[1], ARGV[1])
return redis.call('ZREM', KEYS[2], ARGV[1])
