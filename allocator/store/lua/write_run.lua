-- Replace or delete a run, with all that goes with the change, unless someone else changed it first.
-- KEYS: state, runs, serials, garbage, outbox, due, summaries, and the run's epochs, log and split links.
-- ARGV: a RunWrite (see experiments.py), as MessagePack. Returns the configuration version, or false.
local LOG_LENGTH = 1000
local state, runs, serials, garbage, outbox, due, summaries, epochs, log, split_links = unpack(KEYS)

local write = cmsgpack.unpack(ARGV[1])
if redis.call('HEXISTS', state, 'restoring') == 1 then
  return false
end
local version = tonumber(redis.call('HGET', state, 'version'))
local serial = tonumber(redis.call('ZSCORE', serials, write.key)) or 0
if not version or serial ~= write.serial or (write.version and write.version ~= version) then
  return false
end

serial = redis.call('HINCRBY', state, 'serial', 1)
if write.run then
  redis.call('HSET', runs, write.key, write.run)
  redis.call('ZADD', serials, serial, write.key)
else
  redis.call('HDEL', runs, write.key)
  redis.call('ZREM', serials, write.key)
  redis.call('HDEL', summaries, write.id)
  redis.call('UNLINK', epochs, log, split_links)
end
if write.epoch then
  redis.call('RPUSH', epochs, write.epoch)
end
if write.log then
  redis.call('LPUSH', log, write.log)
  redis.call('LTRIM', log, 0, LOG_LENGTH - 1)
end
if write.garbage then
  redis.call('HSET', garbage, write.garbage, write.buckets)
end
for id, message in pairs(write.messages or {}) do
  redis.call('HSET', outbox, id, message)
  redis.call('ZADD', due, 0, id)
end
return write.fence and redis.call('HINCRBY', state, 'version', 1) or version
