-- Take the webhook messages that are due, and put off their next attempt until the claim ends.
-- KEYS: outbox, due. ARGV: now, when the claim ends, how many. Returns pairs of id and message.

local claimed = {}
for i, id in ipairs(redis.call('ZRANGE', KEYS[2], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, ARGV[3])) do
  redis.call('ZADD', KEYS[2], ARGV[2], id)
  claimed[i] = { id, redis.call('HGET', KEYS[1], id) }
end
return claimed
