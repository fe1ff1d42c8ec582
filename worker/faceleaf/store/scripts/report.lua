-- Files the report ARGV[2] of the worker ARGV[1], stamped by Redis's clock.
-- An empty report signs it off.
if ARGV[2] == '' then
  return redis.call('HDEL', KEYS[1], ARGV[1])
end
return redis.call('HSET', KEYS[1], ARGV[1], string.format('%d ', redis.call('TIME')[1]) .. ARGV[2])
