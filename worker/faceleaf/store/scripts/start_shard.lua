-- Gives a shard to the incarnation ARGV[1], with the state fields in ARGV[3..]. ARGV[2] is a random token.
local STATE, LOG = KEYS[1], KEYS[10]
if redis.call('HGET', STATE, 'incarnation') == ARGV[1] then
  return
end
redis.call('HSET', STATE, 'incarnation', ARGV[1], unpack(ARGV, 3))
local sequence = redis.call('HINCRBY', STATE, 'sequence', 16)
redis.call('XADD', LOG, sequence, 'token', ARGV[2], 'slots', '', 'offsets', '')
