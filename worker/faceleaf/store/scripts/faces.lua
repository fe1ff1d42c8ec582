-- Changing faces and logging the change. ARGV[2] is a random token for the log entry.
-- Byte positions follow records.py.
local NO_SLOT = 0xFFFFFFFF
local NOBODY = string.rep('\0', 8)
local LOG_SPAN = 4000000 -- an entry weighs 16 plus its slots, about a quarter of its bytes

local lifetime = state_number('lifetime')
local touched, changes = {}, 0

-- Lua's own < on strings depends on the server's locale.
local function is_before(stamp, other)
  local a, b = {struct.unpack('>I8HI8H', stamp)}, {struct.unpack('>I8HI8H', other)}
  for i = 1, 4 do
    if a[i] ~= b[i] then
      return a[i] < b[i]
    end
  end
  return false
end

-- The slot (nil for a deletion mark) and stamp of the last write to an id.
local function last_write(id)
  local entry = redis.call('HGET', SLOTS, id)
  if not entry then
    return nil, nil
  end
  local slot = struct.unpack('<I4', entry, 21)
  return slot ~= NO_SLOT and slot or nil, entry
end

local function deadline_of(record)
  local expires_at = struct.unpack('<d', record, 39)
  if lifetime == 0 or record:sub(29, 36) ~= NOBODY then
    return expires_at
  end
  local unnamed_until = struct.unpack('>I8', record) + lifetime
  return expires_at == 0 and unnamed_until or math.min(expires_at, unnamed_until)
end

local function unlist(slot, record)
  redis.call('ZREM', PEOPLE, record:sub(29, 36) .. struct.pack('<I4', slot))
  redis.call('ZREM', DEADLINES, slot)
end

local function write(slot, record)
  local deadline, person = deadline_of(record), record:sub(29, 36)
  if deadline ~= struct.unpack('<d', record, 21) then
    record = record:sub(1, 20) .. struct.pack('<d', deadline) .. record:sub(29)
  end
  redis.call('HSET', FACES, string.format('%d', slot), record)
  if deadline ~= 0 then
    redis.call('ZADD', DEADLINES, deadline, slot)
  end
  if person ~= NOBODY then
    redis.call('ZADD', PEOPLE, '0', person .. struct.pack('<I4', slot))
  end
  touched[#touched + 1] = struct.pack('<I4', slot)
end

local function leave_mark(id, stamp)
  redis.call('HSET', SLOTS, id, stamp:sub(1, 20) .. struct.pack('<I4', NO_SLOT))
  redis.call('ZADD', MARKS, (struct.unpack('>I8', stamp)), id)
end

local function remove(slot, stamp)
  local record = redis.call('HGET', FACES, slot)
  local text = record:sub(struct.unpack('<I4', record, 47) + 1)
  unlist(slot, record)
  redis.call('HDEL', FACES, slot)
  redis.call('RPUSH', FREE, slot)
  leave_mark(cmsgpack.unpack(text)[1], stamp)
  touched[#touched + 1] = struct.pack('<I4', slot)
  changes = changes + 1
end

-- The entry holds slots and offsets only: no vector, id or name.
local function log_change(partitions)
  local offsets = {}
  for partition in pairs(partitions) do
    offsets[#offsets + 1] = struct.pack('<HI8', partition, visible_offset(partition))
  end
  if #touched + #offsets == 0 then
    return
  end
  redis.call('HINCRBY', STATE, 'changes', changes)
  local sequence = redis.call('HINCRBY', STATE, 'sequence', 16 + #touched)
  redis.call('XADD', LOG, 'MINID', '~', math.max(0, sequence - LOG_SPAN), sequence,
    'token', ARGV[2], 'slots', table.concat(touched), 'offsets', table.concat(offsets))
end
