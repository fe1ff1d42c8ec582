-- ARGV[2] and ARGV[3] are the id and token of the newest log entry that the caller has seen the effects of. If Redis no
-- longer has that entry, what the caller holds may never have happened.
local seen = redis.call('XRANGE', LOG, ARGV[2], ARGV[2])[1]
if not seen or seen[2][2] ~= ARGV[3] then
  return redis.error_reply('BROKENLOG')
end
local head = redis.call('XREVRANGE', LOG, '+', '-', 'COUNT', '1')[1]

local function records_at(packed_slots)
  local slots, format, unpack_struct, slot_format, size = {}, string.format, struct.unpack, SLOT.slot[3], SLOT.size
  for i = 1, #packed_slots / size do
    slots[i] = format('%d', (unpack_struct(slot_format, packed_slots, (i - 1) * size + 1)))
  end
  return call_with('HMGET', FACES, slots)
end
