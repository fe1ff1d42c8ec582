-- A shard's counters and positions, and the log entry that they belong to.
local function read_state()
  local newest = redis.call('XREVRANGE', LOG, '+', '-', 'COUNT', '1')[1]
  local function earliest(key)
    return redis.call('ZRANGE', key, '0', '0', 'WITHSCORES')[2] or false
  end
  return {redis.call('HGETALL', STATE), newest[1], newest[2][2], redis.call('HLEN', FACES),
    redis.call('ZCARD', TOMBSTONES), earliest(DEADLINES), earliest(TOMBSTONES), redis.call('EXISTS', ERASURES),
    redis.call('EXISTS', PAUSE), redis.call('EXISTS', THUMBNAILS), earliest(WATCH_ENDS)}
end
