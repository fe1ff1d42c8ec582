-- Claims the alert ARGV[1] at time ARGV[2], unless another was claimed within ARGV[3] milliseconds of it.
-- Claims are kept for ARGV[4] milliseconds, so that a sighting read again gets the same answer.
local alert, time, cooldown, kept = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
if redis.call('ZSCORE', KEYS[1], alert) then
  return 1
end
if redis.call('ZCOUNT', KEYS[1], time - cooldown + 1, time + cooldown - 1) > 0 then
  return 0
end
redis.call('ZREMRANGEBYSCORE', KEYS[1], 0, time - kept)
redis.call('ZADD', KEYS[1], time, alert)
redis.call('PEXPIRE', KEYS[1], kept)
return 1
