-- The opening of every script that depends on the caller's copy of the experiments.
--
-- KEYS     the first is the shard's version
-- ARGV     the first is the caller's
-- Returns  at once with the shard's version, or 0 if it has none, unless the caller's is as recent
-- Gives    version

local version = tonumber(redis.call('GET', KEYS[1]))
if not version or version > tonumber(ARGV[1]) then
  return version or 0
end
