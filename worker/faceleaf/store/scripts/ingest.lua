-- Takes in the events of one partition's range [from, to) together with its position, if the shard stands at `from`.
-- An upsert of an unknown id is stored at once, and all else waits in the queue. Returns where the shard stood.
local token, partition, from, to, time = unpack(ARGV, 2, 6)
local lifetime_revision, batch_key, batch_body, must_wait, digests, packed_ids = unpack(ARGV, 7, 12)
local count, records_at = #must_wait, 12
local events_at = records_at + count

local stored = state_number('offset:' .. partition)
if stored ~= tonumber(from) then
  return stored
end
if tonumber(time) > state_number('time:' .. partition) then
  redis.call('HSET', STATE, 'time:' .. partition, time)
end
if from == to and #ARGV == records_at then
  return stored
end

if count > 0 then
  local arguments, sent_ids, sent_digests = ARGV, cmsgpack.unpack(packed_ids), {}
  local has_erasures = redis.call('EXISTS', ERASURES) == 1
  for i = 1, has_erasures and #digests / DIGEST_SIZE or 0 do
    sent_digests[i] = digests:sub((i - 1) * DIGEST_SIZE + 1, i * DIGEST_SIZE)
  end
  local known, erased = call_with('HMGET', IDS, sent_ids), call_with('HMGET', ERASURES, sent_digests)
  local is_outdated = tonumber(lifetime_revision) < state_number('lifetime_revision') or (has_erasures and #digests == 0)
  local some_wait = must_wait:find('\1', 1, true)

  local new, new_count, is_taken = {}, 0, {}
  for i = 1, count do
    local id = sent_ids[i]
    local may_be_erased, has_tag = erased[2 * i - 1] or erased[2 * i], some_wait and must_wait:byte(i) ~= 0
    if known[i] or is_taken[id] or may_be_erased or has_tag or is_outdated then
      enqueue_upsert(arguments[records_at + i])
    else
      new_count = new_count + 1
      new[new_count], is_taken[id] = i, true
    end
  end
  local slots = take_slots(new_count)
  for at = 1, new_count do
    put(sent_ids[new[at]], slots[at], arguments[records_at + new[at]])
  end
  changes = new_count
  if new_count > 0 and tonumber(time) > state_number('provisional_until') then
    redis.call('HSET', STATE, 'provisional_until', time)
  end
  enqueue(batch_key, pack_as(BATCH_PREFIX.erasures, state_number('erasures')) .. batch_body:sub(BATCH_PREFIX.size + 1))
end
for i = events_at + 1, #ARGV, 2 do
  enqueue(ARGV[i], ARGV[i + 1])
end

redis.call('HSET', STATE, 'offset:' .. partition, to)
partitions[tonumber(partition)] = true
write_changes(token)
return stored
