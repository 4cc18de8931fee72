-- Whole buckets, until enough has been read. The hashes of one bucket are read at one moment.
-- KEYS: each bucket's hashes. ARGV: how many a bucket has, and how many fields are enough.
-- Returns how many buckets were read, and for each hash that has fields: its position in KEYS, and those.
-- It stops before a bucket that is too large for one call, so it may read none.

local width, enough, found = tonumber(ARGV[1]), tonumber(ARGV[2]), {}
local room = enough
for first = 1, #KEYS, width do
  local whole = #found
  for at = first, first + width - 1 do
    local cursor, flat = unpack(redis.call('HSCAN', KEYS[at], 0, 'COUNT', enough))
    if cursor ~= '0' then
      return { (first - 1) / width, { unpack(found, 1, whole) } }
    elseif #flat == 0 then
      break
    end
    found[#found + 1] = { at - 1, flat }
    room = room - #flat / 2
  end
  if room <= 0 then
    return { (first - 1) / width + 1, found }
  end
end
return { #KEYS / width, found }
