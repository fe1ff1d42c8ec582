-- Reads the thing named in ARGV[5], for the writer or an export. Its arguments follow.
local given = {unpack(ARGV, 6)}
local format, unpack_struct = string.format, struct.unpack

local function records_in(slots)
  return {slots, call_with('HMGET', FACES, slots)}
end

local lookups = {state = read_state}

-- Each id's entry, and the records of those that are not tombstones.
function lookups.ids()
  local entries, slots, count = call_with('HMGET', IDS, given), {}, 0
  local slot_format, slot_at = ID_ENTRY.slot[3], ID_ENTRY.slot[1]
  for i = 1, #entries do
    local slot = entries[i] and unpack_struct(slot_format, entries[i], slot_at)
    if slot and slot ~= NO_SLOT then
      count = count + 1
      slots[count] = format('%d', slot)
    end
  end
  return {entries, call_with('HMGET', FACES, slots)}
end

-- Up to given[1] faces in all: for each person's hash in given[3..], those after the packed slot given[2].
function lookups.people()
  local room, counts, slots = tonumber(given[1]), {}, {}
  for i = 3, #given do
    local from, to = '(' .. given[i] .. given[2], '[' .. given[i] .. pack_as(SLOT.slot, NO_SLOT)
    local entries = redis.call('ZRANGE', PEOPLE, from, to, 'BYLEX', 'LIMIT', '0', digits(room - #slots))
    for _, entry in ipairs(entries) do
      slots[#slots + 1] = format('%d', number_of(entry, PERSON_ENTRY.slot))
    end
    counts[#counts + 1] = #entries
    if #slots == room then
      break
    end
  end
  return {counts, records_in(slots)}
end

function lookups.slots()
  return records_in(given)
end

function lookups.expired()
  return records_in(redis.call('ZRANGE', DEADLINES, '0', given[1], 'BYSCORE', 'LIMIT', given[2], given[3]))
end

function lookups.tombstones()
  local deleted = redis.call('ZRANGE', TOMBSTONES, given[1], given[2])
  return {deleted, call_with('HMGET', IDS, deleted)}
end

-- Any command that only reads.
function lookups.command()
  return redis.call(unpack(given))
end

return {head[1], head[2][2], lookups[ARGV[5]]()}
