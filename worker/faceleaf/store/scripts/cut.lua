-- What a reader that has followed the log to entry ARGV[4] still lacks of the shard at this instant: the changed
-- records, the positions, and ARGV[6] of the marks and of the waiting labels and erasures, from rank ARGV[5].
-- Returns nothing if the reader must first catch up.
local entries = redis.call('XRANGE', LOG, ARGV[4], '+', 'COUNT', 64)
if not entries[1] or entries[1][1] ~= ARGV[4] or entries[#entries][1] ~= head[1] then
  return false
end
local slots = {}
for i = 2, #entries do
  slots[i - 1] = entries[i][2][4]
end
slots = table.concat(slots)

local positions = {}
for _, field in ipairs(redis.call('HKEYS', STATE)) do
  local partition = field:match('^offset:(%d+)$')
  if partition then
    positions[#positions + 1] = {tonumber(partition), state_number(field), state_number('time:' .. partition)}
  end
end

local first, last = ARGV[5], ARGV[5] + ARGV[6] - 1
local marks = redis.call('ZRANGE', MARKS, first, last)
for i, id in ipairs(marks) do
  marks[i] = redis.call('HGET', SLOTS, id):sub(1, 20) .. id
end
return {head[1], head[2][2], slots, records_at(slots), positions, redis.call('ZCARD', MARKS), marks,
  redis.call('ZRANGE', PENDING, first, last)}
