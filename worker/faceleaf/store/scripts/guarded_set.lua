-- Sets the fields ARGV[3..] of a hash if its field ARGV[1] holds ARGV[2], where '' stands for nothing.
if (redis.call('HGET', KEYS[1], ARGV[1]) or '') ~= ARGV[2] then
  return 0
end
redis.call('HSET', KEYS[1], unpack(ARGV, 3))
return 1
