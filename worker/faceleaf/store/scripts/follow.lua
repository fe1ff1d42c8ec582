-- The log after entry ARGV[4], up to about ARGV[5] slots, with the records that those slots hold now. The caller holds
-- the slots that leave ARGV[7] when divided by ARGV[6]; of the others it learns only who they are.
local entries = redis.call('XRANGE', LOG, ARGV[4], '+', 'COUNT', '512')
if not entries[1] or entries[1][1] ~= ARGV[4] then
  return redis.error_reply('BROKENLOG')
end
local last, room, slots, offsets, through = ARGV[4], tonumber(ARGV[5]), {}, {}, ''
for i = 2, #entries do
  if room <= 0 then
    break
  end
  local fields = entries[i][2]
  last, slots[i - 1], offsets[i - 1] = entries[i][1], fields[4], fields[6]
  through = fields[8] or through
  room = room - #fields[4] / SLOT.size
end
slots = table.concat(slots)
local records, others = records_at(slots), {}
local slices, first_slot = tonumber(ARGV[6]), tonumber(ARGV[7])
if slices > 1 then
  local own_slots, own_records, vacant = {}, {}, string.rep('\0', SLOT_SUMMARY.size - SLOT.size)
  for i, record in ipairs(records) do
    local slot = slots:sub((i - 1) * SLOT.size + 1, i * SLOT.size)
    if number_of(slot, SLOT.slot) % slices == first_slot then
      local place = #own_slots + 1
      own_slots[place], own_records[place] = slot, record
    else
      others[#others + 1] = slot .. (record and bytes_of(record, RECORD.person) .. bytes_of(record, RECORD.watched) or vacant)
    end
  end
  slots, records = table.concat(own_slots), own_records
end
local removals_ahead = state_number('last_removal') > tonumber(last:match('^%d+'))
return {head[1], head[2][2], last, table.concat(offsets), slots, records, table.concat(others), removals_ahead, through}
