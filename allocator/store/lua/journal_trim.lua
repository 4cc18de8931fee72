-- Forget a stream's entries up to one that is now in a file. If a failover has given its id to another, don't.
-- KEYS: the stream, the shard's progress. ARGV: the entry's id, the id after it, the entry's time, the SHA-1 of
-- its rows, the number of entries up to it, and their bytes.

local entry = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[1])[1]
if not entry or entry[2][4] ~= ARGV[3] or redis.sha1hex(entry[2][6]) ~= ARGV[4] then
  return 0
end
-- Another drain may have taken some of them already.
local freed = math.floor(ARGV[6] * redis.call('XTRIM', KEYS[1], 'MINID', ARGV[2]) / ARGV[5])
if redis.call('XLEN', KEYS[1]) == 0 then
  redis.call('HDEL', KEYS[2], 'journal')
else
  redis.call('HINCRBY', KEYS[2], 'journal', 0 - freed)
end
return 1
