-- Sets the lifetime of unnamed faces to ARGV[2] milliseconds; settle.lua then applies it to the stored ones.
if state_number('lifetime') ~= tonumber(ARGV[2]) then
  redis.call('HSET', STATE, 'lifetime', ARGV[2], 'unreviewed', state_number('slots'))
end
