-- The `watch` event: sets or clears a stored face's `watchlist` tag. Byte positions follow records.py.

-- `list` is the tag's value as msgpack, where nil clears it, and `list_key` is the tag's key for filters.
local function with_watchlist(record, list_key, list)
  local function skip(at) -- positions given to cmsgpack count from 0
    return (cmsgpack.unpack_one(record, at))
  end
  local text_at, count = struct.unpack('<I4', record, 47), record:byte(85)
  local keys_at, tags_at = text_at - 8 * count, skip(skip(skip(text_at + 1)))
  local keys, tags, at = {}, {}, tags_at + (count < 16 and 1 or 3)
  for i = 1, count do
    local value_at, name = cmsgpack.unpack_one(record, at)
    local next_at = skip(value_at)
    if name ~= 'watchlist' then
      keys[#keys + 1], tags[#tags + 1] = record:sub(keys_at + 8 * i - 7, keys_at + 8 * i), record:sub(at + 1, next_at)
    end
    at = next_at
  end
  local watched = list ~= '\192'
  if watched then
    keys[#keys + 1], tags[#tags + 1] = list_key, cmsgpack.pack('watchlist') .. list
  end
  local map = #tags == 0 and '\192' or #tags < 16 and string.char(128 + #tags) or struct.pack('>BH', 222, #tags)
  return table.concat({
    record:sub(1, 46), struct.pack('<I4', keys_at + 8 * #keys), record:sub(51, 84),
    string.char(#keys, watched and 1 or 0), record:sub(87, keys_at), table.concat(keys),
    record:sub(text_at + 1, tags_at), map, table.concat(tags), record:sub(at + 1),
  })
end

local function watch(id, event, list_size)
  local slot, stamp = last_write(id)
  if slot and is_before(stamp, event) then
    local record = redis.call('HGET', FACES, slot)
    unlist(slot, record)
    write(slot, with_watchlist(record, event:sub(21, 28), event:sub(31, 30 + list_size)))
  end
end
