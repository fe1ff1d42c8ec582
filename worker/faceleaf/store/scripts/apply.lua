-- Stores the events of one partition's range [from, to) together with its position.
-- ARGV[3..]: partition, from, to, the latest append time at `to`, then (kind, id, body) for each event.
-- Returns 0 if the range starts past the stored position, which means that Redis has lost writes.
local partition, from, to = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local stored = state_number('offset:' .. partition)
if from > stored then
  return 0
end
if to <= stored then
  return 1
end

local slot_count, free_count = state_number('slots'), redis.call('LLEN', FREE)

local function new_slot()
  if free_count > 0 then
    free_count = free_count - 1
    return tonumber(redis.call('RPOP', FREE))
  end
  slot_count = slot_count + 1
  return slot_count - 1
end

local function upsert(id, record)
  local slot, stamp = last_write(id)
  if stamp and not is_before(stamp, record) then
    return
  end
  if slot then
    unlist(slot, redis.call('HGET', FACES, slot))
  elseif stamp then
    redis.call('ZREM', MARKS, id)
  end
  slot = slot or new_slot()
  redis.call('HSET', SLOTS, id, record:sub(1, 20) .. struct.pack('<I4', slot))
  write(slot, record)
  changes = changes + 1
end

local function delete(id, new_stamp)
  local slot, stamp = last_write(id)
  if stamp and not is_before(stamp, new_stamp) then
    return
  end
  if slot then
    remove(slot, new_stamp)
  else
    leave_mark(id, new_stamp)
  end
end

for i = 7, #ARGV, 3 do
  local kind, id, body = ARGV[i], ARGV[i + 1], ARGV[i + 2]
  if from == stored or struct.unpack('>I8', body, 11) >= stored then
    if kind == 'u' then
      upsert(id, body)
    elseif kind == 'd' then
      delete(id, body)
    else -- what a label or an erase does depends on all earlier events, so it waits for settle.lua
      redis.call('ZADD', PENDING, 0, body .. kind .. id)
      redis.call('ZADD', HOLDS, 0, body:sub(9, 20))
    end
  end
end

redis.call('HSET', STATE, 'slots', slot_count, 'offset:' .. partition, ARGV[5], 'time:' .. partition, ARGV[6])
log_change({[partition] = true})
return 1
