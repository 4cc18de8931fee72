-- Which of the commands in ARGV this user may not run. KEYS: one of ours. ARGV: each command, then its arity.

local forbidden = {}
for i = 1, #ARGV, 2 do
  if not redis.acl_check_cmd(unpack({ ARGV[i], KEYS[1], 0, 0, 0 }, 1, tonumber(ARGV[i + 1]))) then
    forbidden[#forbidden + 1] = ARGV[i]
  end
end
return forbidden
