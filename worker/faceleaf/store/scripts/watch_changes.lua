-- Whose watches changed after revision ARGV[4], and the digests of those who have none left. Nothing, if the reader
-- must read them all.
local since, revision = tonumber(ARGV[4]), state_number('watch_revision')
local function after(key)
  return redis.call('ZRANGE', key, '(' .. ARGV[4], '+inf', 'BYSCORE', 'LIMIT', '0', '4001')
end
local changed, removed = after(WATCH_CHANGES), after(WATCH_REMOVALS)
if since < math.max(0, revision - KEPT_WATCH_REVISIONS) or #changed > 4000 or #removed > 4000 then
  return {head[1], head[2][2], revision, false, false, false}
end
return {head[1], head[2][2], revision, changed, call_with('HMGET', WATCHES, changed), removed}
