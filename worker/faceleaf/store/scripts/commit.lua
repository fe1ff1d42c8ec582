-- Writes what one step of the barrier decided for this shard. ARGV[5] is a random token for the log entry. The lists
-- of `ordering.commit.Commit` follow, each after its length.
local token, cursor = ARGV[5], 6

local function next_list()
  local list = {}
  for i = 1, tonumber(ARGV[cursor]) do
    list[i] = ARGV[cursor + i]
  end
  cursor = cursor + #list + 1
  return list
end

local function change_queue(done, added)
  local their_holds = {}
  for i, key in ipairs(done) do
    their_holds[i] = hold_of(key)
  end
  call_with('ZREM', QUEUE, done)
  call_with('HDEL', WAITING, done)
  call_with('ZREM', HOLDS, their_holds)
  for i = 1, #added, 2 do
    enqueue(added[i], added[i + 1])
  end
end

local function drop_tombstones(until_time)
  local old = redis.call('ZRANGE', TOMBSTONES, '0', until_time, 'BYSCORE', 'LIMIT', '0', '4000')
  call_with('HDEL', IDS, old)
  call_with('ZREM', TOMBSTONES, old)
end

-- A new record may be just a version, for a tombstone. A base is the version that the step meant to replace.
local function change_faces(changed_ids, bases, records)
  local old_slots, revived, slot_of = {}, {}, {}
  for i, entry in ipairs(call_with('HMGET', IDS, changed_ids)) do
    local slot = entry and number_of(entry, ID_ENTRY.slot)
    if slot == NO_SLOT then
      revived[#revived + 1] = changed_ids[i]
    elseif slot then
      old_slots[#old_slots + 1], slot_of[i] = string.format('%d', slot), #old_slots + 1
    end
  end
  local old_records = call_with('HMGET', FACES, old_slots)

  local unlisted, freed, replaced, tombstones, homeless = {}, {}, {}, {}, {}
  local function unlist(entry)
    unlisted[#unlisted + 1] = entry
  end
  for i, id in ipairs(changed_ids) do
    local record, slot, old = records[i], old_slots[slot_of[i]], old_records[slot_of[i]]
    local old_version, is_tombstone = old and bytes_of(old, RECORD.version), #record == VERSION.size
    if old then
      list_under_people(bytes_of(old, RECORD.person), old:byte(RECORD.watched[1]), pack_as(SLOT.slot, tonumber(slot)), unlist)
      if old_version ~= bases[i] then -- a later upsert, stored at once; it must now wait for its turn
        enqueue_upsert(old .. (redis.call('HGET', THUMBNAILS, id) or ''):sub(VERSION.size + 1))
      end
      if is_tombstone or old_version ~= bytes_of(record, RECORD.version) then
        replaced[#replaced + 1] = id
      end
    end
    if is_tombstone then
      set_id(id, record .. pack_as(ID_ENTRY.slot, NO_SLOT))
      add(tombstones, digits(number_of(record, VERSION.time)), id)
      if old then
        freed[#freed + 1], changes = slot, changes + 1
        touch(pack_as(SLOT.slot, tonumber(slot)))
      end
    elseif old then
      put(id, slot, record)
      changes = changes + (old_version == bytes_of(record, RECORD.version) and 0 or 1)
    else
      homeless[#homeless + 1], changes = i, changes + 1
    end
  end
  for at, slot in ipairs(take_slots(#homeless)) do
    put(changed_ids[homeless[at]], slot, records[homeless[at]])
  end
  frees_slots = #freed > 0
  call_with('ZREM', PEOPLE, unlisted)
  call_with('ZREM', DEADLINES, old_slots)
  call_with('HDEL', FACES, freed)
  call_with('HDEL', THUMBNAILS, replaced)
  call_with('RPUSH', FREE, freed)
  call_with('ZREM', TOMBSTONES, revived)
  call_with('ZADD', TOMBSTONES, tombstones)
end

-- A removed name must leave Redis at once, so readers are told only that there was a removal.
local function change_watches(set, removed)
  if #set + #removed == 0 then
    return
  end
  local revision, changed = digits(redis.call('HINCRBY', STATE, 'watch_revision', '1')), {}
  for i = 1, #set, 2 do
    add(changed, revision, set[i])
  end
  call_with('HSET', WATCHES, set)
  call_with('ZADD', WATCH_CHANGES, changed)
  if #removed > 0 then
    call_with('HDEL', WATCHES, removed)
    call_with('ZREM', WATCH_CHANGES, removed)
    redis.call('HSET', STATE, 'watch_removal', revision)
  end
end

local function change_erasures(set, removed)
  call_with('HSET', ERASURES, set)
  call_with('HDEL', ERASURES, removed)
  if #set + #removed > 0 then
    redis.call('HINCRBY', STATE, 'erasures', '1')
  end
  for i = 1, redis.call('EXISTS', ALERT_SUBJECTS) * #set, 2 do
    local alerts = redis.call('ZRANGE', ALERT_SUBJECTS, '[' .. set[i], '[' .. set[i] .. '\255', 'BYLEX')
    for at, entry in ipairs(alerts) do
      alerts[at] = entry:sub(DIGEST_SIZE + 1)
    end
    remove_alert_pictures(alerts)
  end
end

-- A later upsert that was stored at once may have brought back what an erasure took. So the erasure counts as done only
-- when the barrier has passed, and checked, all that is provisional now.
local function hold_erasures(versions)
  local time = state_number('provisional_until')
  for _, version in ipairs(versions) do
    if time >= number_of(version, VERSION.time) and redis.call('EXISTS', QUEUE) + #queue > 0 then
      enqueue(pack_as(VERSION.time, time) .. version:sub(VERSION.partition[1]) .. pack_as(QUEUE_KEY.kind, HOLD_KIND), '')
    end
  end
end

local function change_state(fields)
  local revision = state_number('lifetime_revision')
  call_with('HSET', STATE, fields)
  if state_number('lifetime_revision') ~= revision then -- every slot in use by now is visited once
    redis.call('HSET', STATE, 'unreviewed', digits(state_number('slots')))
  end
end

change_queue(next_list(), next_list())
for _, until_time in ipairs(next_list()) do
  drop_tombstones(until_time)
end
change_faces(next_list(), next_list(), next_list())
change_watches(next_list(), next_list())
change_erasures(next_list(), next_list())
hold_erasures(next_list())
change_state(next_list())
for _, lease in ipairs(next_list()) do
  if redis.call('GET', BARRIER) == lease then
    redis.call('DEL', BARRIER)
  end
end
redis.call('DEL', PREPARED)
return write_changes(token)
