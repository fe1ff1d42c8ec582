-- Appends the sightings from ARGV[4] on to the stream of recent strangers, and returns all entries after the id ARGV[1].
-- The stream keeps ARGV[3] entries at most, and none for longer than ARGV[2] milliseconds after the next is added.
local now = redis.call('TIME')[1] * 1000
for place = 4, #ARGV do
  redis.call('XADD', KEYS[1], 'MAXLEN', ARGV[3], '*', 'sighting', ARGV[place])
end
redis.call('XTRIM', KEYS[1], 'MINID', string.format('%.0f', now - ARGV[2]))
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+')
