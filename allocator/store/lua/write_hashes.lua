-- Set one field in each of many hashes. KEYS: the hashes. ARGV: a field and a value for each.

for i, key in ipairs(KEYS) do
  redis.call('HSET', key, ARGV[2 * i - 1], ARGV[2 * i])
end
return 0
