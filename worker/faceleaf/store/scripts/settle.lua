-- Does what had to wait until every partition caught up: labels and erasures in their true order, then expiry,
-- then dropping the deletion marks that no unread event can be older than.
-- ARGV[3..]: the newest append time that is settled, the time now, the time of the newest mark to drop, then
-- (partition, offset) for each Kafka end that must have been reached.
-- Returns -1 if one has not, 1 if there is more to do, and otherwise 0.
local settled, now, last_mark = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local ends = {}
for i = 6, #ARGV, 2 do
  ends[tonumber(ARGV[i])] = tonumber(ARGV[i + 1])
  if state_number('offset:' .. ARGV[i]) < tonumber(ARGV[i + 1]) then
    return -1
  end
end

local allowance = 1000 -- steps in one call, so that Redis stays responsive
local partitions = {}

local function label(id, naming, person_size)
  local slot, stamp = last_write(id)
  if not slot or not is_before(stamp, naming) then
    return
  end
  local record = redis.call('HGET', FACES, slot)
  local deadline = deadline_of(record)
  if deadline ~= 0 and deadline <= struct.unpack('>I8', naming) then
    return
  end
  unlist(slot, record)
  local kept = record:sub(39, #record - struct.unpack('<H', record, 37))
  write(slot, record:sub(1, 28) .. naming:sub(21, 30) .. kept .. naming:sub(31, 30 + person_size))
end

-- Returns whether it finished. Faces written after the erase stay, and cost no allowance.
local function erase(naming, person_size)
  local key, person = naming:sub(21, 28), naming:sub(31, 30 + person_size)
  local from, to = '[' .. key, '[' .. key .. '\255\255\255\255'
  while allowance > 0 do
    local members = redis.call('ZRANGE', PEOPLE, from, to, 'BYLEX', 'LIMIT', 0, 256)
    if #members == 0 then
      return true
    end
    for _, member in ipairs(members) do
      local slot = struct.unpack('<I4', member, 9)
      local record = redis.call('HGET', FACES, slot)
      if record:sub(-person_size) == person and is_before(record, naming) then
        remove(slot, naming)
        allowance = allowance - 1
      end
    end
    from = '(' .. members[#members]
  end
  return false
end

local function run_pending()
  while allowance > 0 do
    local naming = redis.call('ZRANGE', PENDING, 0, 0)[1]
    if not naming then
      return
    end
    local time, partition, offset = struct.unpack('>I8HI8', naming)
    if time > settled or offset >= (ends[partition] or 0) then
      now = math.min(now, time) -- it may yet name a face that is about to expire
      return
    end
    local person_size = struct.unpack('<H', naming, 29)
    if naming:sub(31 + person_size, 31 + person_size) == 'l' then
      label(naming:sub(32 + person_size), naming, person_size)
    elseif naming:sub(31 + person_size, 31 + person_size) == 'w' then
      watch(naming:sub(32 + person_size), naming, person_size)
    elseif not erase(naming, person_size) then
      return
    end
    redis.call('ZREM', PENDING, naming)
    redis.call('ZREM', HOLDS, naming:sub(9, 20))
    partitions[partition] = true
    allowance = allowance - 1
  end
end

local function refresh_deadline(slot, record)
  if deadline_of(record) == struct.unpack('<d', record, 21) then
    return false
  end
  unlist(slot, record)
  write(slot, record)
  return true
end

local function expire()
  for _, due in ipairs(redis.call('ZRANGE', DEADLINES, 0, now, 'BYSCORE', 'LIMIT', 0, math.max(allowance, 0))) do
    local slot, record = tonumber(due), redis.call('HGET', FACES, due)
    if not refresh_deadline(slot, record) then
      remove(slot, record)
    end
    allowance = allowance - 1
  end
end

-- After the unnamed lifetime changes, every slot is visited once.
local function apply_lifetime()
  local slot = state_number('unreviewed')
  if slot == 0 then
    return
  end
  while slot > 0 and allowance > 0 do
    slot, allowance = slot - 1, allowance - 1
    local record = redis.call('HGET', FACES, slot)
    if record then
      refresh_deadline(slot, record)
    end
  end
  redis.call('HSET', STATE, 'unreviewed', slot)
end

local function drop_marks()
  for _, id in ipairs(redis.call('ZRANGE', MARKS, 0, last_mark, 'BYSCORE', 'LIMIT', 0, math.max(allowance, 0))) do
    redis.call('HDEL', SLOTS, id)
    redis.call('ZREM', MARKS, id)
    allowance = allowance - 1
  end
end

run_pending()
expire()
drop_marks()
apply_lifetime()
log_change(partitions)
return allowance <= 0 and 1 or 0
