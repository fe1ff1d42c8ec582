-- Runs commands on the history's keys, unless it has changed since the caller read its revision. Returns 1 if it ran.
-- ARGV: the gallery's epoch, the revision that was read, the next one, and then each command after its length.
local STATE, HISTORY = unpack(KEYS)
if redis.call('HGET', STATE, 'epoch') ~= ARGV[1] then
  return redis.error_reply('NOGALLERY')
end
if (redis.call('HGET', HISTORY, 'revision') or '') ~= ARGV[2] then
  return 0
end
redis.call('HSET', HISTORY, 'revision', ARGV[3])
local at = 4
while at <= #ARGV do
  local last = at + tonumber(ARGV[at])
  redis.call(unpack(ARGV, at + 1, last))
  at = last + 1
end
return 1
