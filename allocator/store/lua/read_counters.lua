-- The counters written since the caller last looked, a page at a time.
-- KEYS: each shard's progress, written and counters.
-- ARGV: the run's id, the page's size, the first group that marks a tally, the parts that are wanted of the
-- segments (a byte each), then each shard's mark: the number of the last write that the caller has.
-- Tallies and everyone's counters are always wanted.
-- Returns, for each shard: its number of writes, the new mark, how many counters, their names, their values.
local MOST_UNPACKED = 4000 -- Lua's stack holds 8,000

local room, first_tally, segment_parts, pages = tonumber(ARGV[2]), tonumber(ARGV[3]), {}, {}
for at = 1, #ARGV[4] do
  segment_parts[string.byte(ARGV[4], at)] = true
end

for shard = 1, #KEYS / 3 do
  local writes = tonumber(redis.call('HGET', KEYS[3 * shard - 2], ARGV[1])) or 0
  local mark, names, values = tonumber(ARGV[4 + shard]), {}, {}
  if writes > mark and room > 0 then
    local written = KEYS[3 * shard - 1]
    local changed = redis.call('ZRANGE', written, mark + 1, '+inf', 'BYSCORE', 'LIMIT', 0, room)
    mark = #changed < room and writes or tonumber(redis.call('ZSCORE', written, changed[#changed]))
    room = room - #changed
    for _, name in ipairs(changed) do
      local group, segment, part = string.byte(name, 4, 6)
      if segment == 0 or group >= first_tally or segment_parts[part] then
        names[#names + 1] = name
      end
    end
    for first = 1, #names, MOST_UNPACKED do
      local last = math.min(first + MOST_UNPACKED - 1, #names)
      values[#values + 1] = table.concat(redis.call('HMGET', KEYS[3 * shard], unpack(names, first, last)))
    end
  end
  pages[shard] = { writes, mark, #names, table.concat(names), table.concat(values) }
end
return pages
