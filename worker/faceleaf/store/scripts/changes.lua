-- Gathers changes to faces and to the queue, so that each key takes one command, and logs them.
local NOBODY = pack_as(RECORD.person, 0)
local LOG_SPAN = 4000000 -- an entry weighs 16 plus its slots, about a quarter of its bytes

local ids, faces, people, deadlines, queue, waiting, holds = {}, {}, {}, {}, {}, {}, {}
local thumbnails = {}
local touched, partitions, changes, frees_slots = {}, {}, 0, false

-- Free slots come first.
local function take_slots(count)
  local slots = count > 0 and redis.call('RPOP', FREE, digits(count)) or {}
  local reused = #slots
  if reused < count then
    local last = redis.call('HINCRBY', STATE, 'slots', digits(count - reused))
    local format = string.format
    for i = reused + 1, count do
      slots[i] = format('%d', last - count + i - 1)
    end
  end
  return slots
end

-- A face with watches of its own is also listed under nobody, so that the watched faces can be found without a scan.
local function list_under_people(person, watched, packed_slot, list)
  if person ~= NOBODY then
    list(person .. packed_slot)
  end
  if watched ~= 0 then
    list(NOBODY .. packed_slot)
  end
end

-- A bulk load spends most of its time in Redis here, so this makes few calls, and counts its lists' lengths itself.
local pack, unpack_struct, SLOT_FORMAT = struct.pack, struct.unpack, SLOT.slot[3]
local ids_length, faces_length, people_length, touched_length = 0, 0, 0, 0

local function touch(packed_slot)
  touched_length = touched_length + 1
  touched[touched_length] = packed_slot
end

local function set_id(id, entry)
  ids[ids_length + 1], ids[ids_length + 2], ids_length = id, entry, ids_length + 2
end

local function list_person(entry)
  people[people_length + 1], people[people_length + 2], people_length = '0', entry, people_length + 2
end

local function put(id, slot, record)
  local packed_slot = pack(SLOT_FORMAT, slot)
  local version, deadline, person, text_end, watched = unpack_struct(RECORD_SUMMARY, record)
  set_id(id, version .. packed_slot)
  if #record > text_end then
    add(thumbnails, id, version .. record:sub(text_end + 1))
    record = record:sub(1, text_end)
  end
  faces[faces_length + 1], faces[faces_length + 2], faces_length = slot, record, faces_length + 2
  list_under_people(person, watched, packed_slot, list_person)
  if deadline ~= 0 then
    add(deadlines, digits(deadline), slot)
  end
  touch(packed_slot)
end

local function hold_of(key)
  partitions[number_of(key, QUEUE_KEY.partition)] = true
  return key:sub(QUEUE_KEY.partition[1])
end

local function enqueue(key, body)
  add(queue, '0', key)
  add(waiting, key, body)
  add(holds, '0', hold_of(key))
end

local function enqueue_upsert(record)
  enqueue(bytes_of(record, RECORD.version) .. pack_as(QUEUE_KEY.kind, UPSERT_KIND), record)
end

-- The log entry holds slots and offsets only: no vector, id or name. Returns its id.
local function write_changes(token)
  call_with('HSET', IDS, ids)
  call_with('HSET', FACES, faces)
  call_with('HSET', THUMBNAILS, thumbnails)
  call_with('ZADD', PEOPLE, people)
  call_with('ZADD', DEADLINES, deadlines)
  call_with('ZADD', QUEUE, queue)
  call_with('HSET', WAITING, waiting)
  call_with('ZADD', HOLDS, holds)
  local offsets = {}
  for partition in pairs(partitions) do
    offsets[#offsets + 1] = pack_as(LOG_OFFSET.partition, partition) .. pack_as(LOG_OFFSET.offset, visible_offset(partition))
  end
  if changes > 0 then
    redis.call('HINCRBY', STATE, 'changes', digits(changes))
  end
  local sequence = redis.call('HINCRBY', STATE, 'sequence', digits(16 + #touched))
  if frees_slots then
    redis.call('HSET', STATE, 'last_removal', digits(sequence))
  end
  return redis.call('XADD', LOG, 'MINID', '~', digits(math.max(0, sequence - LOG_SPAN)), digits(sequence),
    'token', token, 'slots', table.concat(touched), 'offsets', table.concat(offsets))
end
