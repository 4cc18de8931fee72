-- The clock and its checkpoint, the installation's state, and a page of the runs written after a serial.
-- KEYS: state, runs, serials, the checkpoint. ARGV: the serial, the page's size.

local changed = redis.call('ZRANGE', KEYS[3], '(' .. ARGV[1], '+inf', 'BYSCORE', 'LIMIT', 0, ARGV[2], 'WITHSCORES')
local page = {}
for i = 1, #changed, 2 do
  page[#page + 1] = { tonumber(changed[i + 1]), redis.call('HGET', KEYS[2], changed[i]) }
end
local clock, checkpoint = redis.call('TIME'), redis.call('GET', KEYS[4])
return { clock, checkpoint, redis.call('HGETALL', KEYS[1]), redis.call('ZCARD', KEYS[3]), page }
