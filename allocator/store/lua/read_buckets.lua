-- Whole buckets, until enough has been read. The hashes of one bucket are read at one moment.
-- KEYS: each bucket's hashes. ARGV: how many a bucket has, and how many fields are enough.
-- Returns how many buckets were read, and for each hash that has fields: its position in KEYS, and those.

local width, room, found = tonumber(ARGV[1]), 2 * tonumber(ARGV[2]), {}
for first = 1, #KEYS, width do
  for at = first, first + width - 1 do
    local flat = redis.call('HGETALL', KEYS[at])
    if #flat == 0 then
      break
    end
    found[#found + 1] = { at - 1, flat }
    room = room - #flat
  end
  if room <= 0 then
    return { (first - 1) / width + 1, found }
  end
end
return { #KEYS / width, found }
