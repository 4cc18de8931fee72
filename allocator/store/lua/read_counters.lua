-- The counters written since the caller last looked, a page at a time.
-- KEYS: each shard's progress, written and counters. ARGV: the run's id, the page's size, each shard's mark.
-- Returns, for each shard: its number of writes, the new mark, how many counters, their names, their values.
local MOST_UNPACKED = 4000 -- Lua's stack holds 8,000

local room, pages = tonumber(ARGV[2]), {}
for shard = 1, #KEYS / 3 do
  local writes = tonumber(redis.call('HGET', KEYS[3 * shard - 2], ARGV[1])) or 0
  local mark, names, values = tonumber(ARGV[2 + shard]), {}, {}
  if writes > mark and room > 0 then
    local written = KEYS[3 * shard - 1]
    names = redis.call('ZRANGE', written, mark + 1, '+inf', 'BYSCORE', 'LIMIT', 0, room)
    mark = #names < room and writes or tonumber(redis.call('ZSCORE', written, names[#names]))
    for first = 1, #names, MOST_UNPACKED do
      local last = math.min(first + MOST_UNPACKED - 1, #names)
      values[#values + 1] = table.concat(redis.call('HMGET', KEYS[3 * shard], unpack(names, first, last)))
    end
    room = room - #names
  end
  pages[shard] = { writes, mark, #names, table.concat(names), table.concat(values) }
end
return pages
