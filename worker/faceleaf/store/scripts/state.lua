-- A shard's counters and positions, and the log entry that they belong to.
local state, visible = redis.call('HGETALL', STATE), {}
for i = 1, #state, 2 do
  local partition = tonumber(state[i]:match('^offset:(%d+)$'))
  if partition then
    visible[#visible + 1] = {partition, visible_offset(partition)}
  end
end
local head = redis.call('XREVRANGE', LOG, '+', '-', 'COUNT', 1)[1]
local function earliest(key)
  return redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2] or false
end
return {state, visible, head[1], head[2][2], redis.call('HLEN', FACES), redis.call('ZCARD', PENDING),
  redis.call('ZCARD', MARKS), earliest(DEADLINES), earliest(MARKS)}
