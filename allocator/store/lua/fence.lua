-- Raise the version of each shard in KEYS to ARGV[1]. From then on its scripts refuse an older one.

for _, key in ipairs(KEYS) do
  if (tonumber(redis.call('GET', key)) or 0) < tonumber(ARGV[1]) then
    redis.call('SET', key, ARGV[1])
  end
end
return 0
