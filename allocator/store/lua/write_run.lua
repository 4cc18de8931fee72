-- Replace or delete a run, with all that goes with the change, unless someone else changed it first.
-- KEYS: state, runs, serials, garbage, outbox, due, outlooks, and the run's epochs, log and split links.
-- ARGV: a Write (see runs.py). Returns the configuration version, or false.
local LOG_LENGTH = 1000

local write = cmsgpack.unpack(ARGV[1])
if redis.call('HEXISTS', KEYS[1], 'restoring') == 1 then
  return false
end
local version = tonumber(redis.call('HGET', KEYS[1], 'version'))
local serial = tonumber(redis.call('ZSCORE', KEYS[3], write.key)) or 0
if not version or serial ~= write.serial or (write.version and write.version ~= version) then
  return false
end

serial = redis.call('HINCRBY', KEYS[1], 'serial', 1)
if write.run then
  redis.call('HSET', KEYS[2], write.key, write.run)
  redis.call('ZADD', KEYS[3], serial, write.key)
else
  redis.call('HDEL', KEYS[2], write.key)
  redis.call('ZREM', KEYS[3], write.key)
  redis.call('HDEL', KEYS[7], write.id)
  redis.call('UNLINK', KEYS[8], KEYS[9], KEYS[10])
end
if write.epoch then
  redis.call('RPUSH', KEYS[8], write.epoch)
end
if write.log then
  redis.call('LPUSH', KEYS[9], write.log)
  redis.call('LTRIM', KEYS[9], 0, LOG_LENGTH - 1)
end
if write.garbage then
  redis.call('HSET', KEYS[4], write.garbage, write.buckets)
end
for id, message in pairs(write.messages or {}) do
  redis.call('HSET', KEYS[5], id, message)
  redis.call('ZADD', KEYS[6], 0, id)
end
return write.fence and redis.call('HINCRBY', KEYS[1], 'version', 1) or version
