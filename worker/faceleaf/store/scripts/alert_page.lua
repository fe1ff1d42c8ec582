-- Returns the number of alerts that pass a filter, the position of a page's last alert if more follow, and the page.
-- store/history/index.py makes the entries and the arguments. An empty argument passes everything.
local INDEX, ALERTS = unpack(KEYS)
local prefix, watchlist, rule, verdict, since, before, cursor = unpack(ARGV, 1, 7)
local limit, oldest_first, id_at = tonumber(ARGV[8]), ARGV[9] == '1', tonumber(ARGV[10]) + 1

-- Lua's own comparison follows the server's locale.
local function is_below(a, b)
  for i = 1, math.min(#a, #b) do
    if a:byte(i) ~= b:byte(i) then
      return a:byte(i) < b:byte(i)
    end
  end
  return #a < #b
end

local function passes(group)
  local function has(wanted, at)
    return group:sub(at + 1, at + #wanted) == wanted
  end
  return group:byte(GROUP) < 255 and has(watchlist, OWNER + TEXT) and has(rule, OWNER + 2 * TEXT) and has(verdict, GROUP - 1)
end

-- The group's next position in the page's direction.
local function next_in(group, position)
  local low, high, entry = '[' .. group .. since, '(' .. group .. before
  if oldest_first then
    low = position ~= '' and not is_below(position, since) and '(' .. group .. position or low
    entry = redis.call('ZRANGE', INDEX, low, high, 'BYLEX', 'LIMIT', '0', '1')[1]
  else
    high = position ~= '' and is_below(position, before) and '(' .. group .. position or high
    entry = redis.call('ZRANGE', INDEX, high, low, 'BYLEX', 'REV', 'LIMIT', '0', '1')[1]
  end
  return entry and entry:sub(GROUP + 1)
end

-- Each group's next alert, sorted so that the page's next is the last.
local heads = {}
local function add_head(group, after)
  local position = next_in(group, after)
  if not position then
    return
  end
  local low, high = 1, #heads + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    if is_below(heads[middle].position, position) == oldest_first then
      high = middle
    else
      low = middle + 1
    end
  end
  table.insert(heads, low, {group = group, position = position})
end

local total, from = 0, '[' .. prefix
while true do
  local entry = redis.call('ZRANGE', INDEX, from, '+', 'BYLEX', 'LIMIT', '0', '1')[1]
  if not entry or entry:sub(1, #prefix) ~= prefix then
    break
  end
  local group = entry:sub(1, GROUP)
  from = '(' .. group .. '\255'
  if passes(group) then
    total = total + redis.call('ZLEXCOUNT', INDEX, '[' .. group .. since, '(' .. group .. before)
    add_head(group, cursor)
  end
end

local records, last = {}, false
while #records < limit and #heads > 0 do
  local head = table.remove(heads)
  records[#records + 1], last = redis.call('HGET', ALERTS, head.position:sub(id_at)), head.position
  add_head(head.group, head.position)
end
return {total, #heads > 0 and last, records}
