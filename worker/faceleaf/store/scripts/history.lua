-- Opens every script that reads faces. ARGV[2] and ARGV[3] are the id and token of the newest log entry that the
-- reader has seen the effects of. If Redis no longer has that entry, what the reader holds may never have happened.
local seen = redis.call('XRANGE', LOG, ARGV[2], ARGV[2])[1]
if not seen or seen[2][2] ~= ARGV[3] then
  return redis.error_reply('BROKENLOG')
end
local head = redis.call('XREVRANGE', LOG, '+', '-', 'COUNT', 1)[1]

local function records_at(packed_slots)
  local records = {}
  for i = 1, #packed_slots / 4 do
    records[i] = redis.call('HGET', FACES, string.format('%d', (struct.unpack('<I4', packed_slots, 4 * i - 3))))
  end
  return records
end
