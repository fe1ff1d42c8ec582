-- Opens every script that works on one shard. ARGV[1] is the gallery's epoch.
if redis.call('HGET', STATE, 'epoch') ~= ARGV[1] then
  return redis.error_reply('NOGALLERY')
end

local function state_number(field)
  return tonumber(redis.call('HGET', STATE, field)) or 0
end

-- Redis 7.2 writes the Lua number 100000000 as 1e+8, so whole numbers go to it as text.
local function digits(number)
  return string.format('%.0f', number)
end

local function bytes_of(packed, field)
  return packed:sub(field[1], field[2])
end

local function number_of(packed, field)
  return (struct.unpack(field[3], packed, field[1]))
end

local function pack_as(field, number)
  return struct.pack(field[3], number)
end

-- One command for many fields or pairs, within the number of arguments that Lua can pass. Joins the replies of a read.
local function call_with(command, key, arguments)
  local replies = {}
  for first = 1, #arguments, 4000 do
    local reply = redis.call(command, key, unpack(arguments, first, math.min(first + 3999, #arguments)))
    if type(reply) == 'table' then
      if #arguments <= 4000 then
        return reply
      end
      for i = 1, #reply do
        replies[first + i - 1] = reply[i]
      end
    end
  end
  return replies
end

local function add(list, first, second)
  local size = #list
  list[size + 1], list[size + 2] = first, second
end
