-- Opens every script that works on one shard. ARGV[1] is the gallery's incarnation.
local STATE, SLOTS, FACES, FREE, PEOPLE, DEADLINES, MARKS, PENDING, HOLDS, LOG = unpack(KEYS)

if redis.call('HGET', STATE, 'incarnation') ~= ARGV[1] then
  return redis.error_reply('NOGALLERY')
end

local function state_number(field)
  return tonumber(redis.call('HGET', STATE, field)) or 0
end

-- Everything below this offset has taken effect. A label or erase that still waits holds it back.
local function visible_offset(partition)
  local from, to = '[' .. struct.pack('>H', partition), '(' .. struct.pack('>H', partition + 1)
  local hold = redis.call('ZRANGE', HOLDS, from, to, 'BYLEX', 'LIMIT', 0, 1)[1]
  if hold then
    return (struct.unpack('>I8', hold, 3))
  end
  return state_number('offset:' .. partition)
end
