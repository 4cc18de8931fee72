-- Set one field in each of KEYS. ARGV: their fields and values.

for i, key in ipairs(KEYS) do
  redis.call('HSET', key, ARGV[2 * i - 1], ARGV[2 * i])
end
return 0
