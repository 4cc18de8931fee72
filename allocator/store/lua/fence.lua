-- Raise shards' versions. From then on their scripts refuse a caller with an older one.
-- KEYS: each shard's version. ARGV: the new version.

for _, key in ipairs(KEYS) do
  if (tonumber(redis.call('GET', key)) or 0) < tonumber(ARGV[1]) then
    redis.call('SET', key, ARGV[1])
  end
end
return 0
