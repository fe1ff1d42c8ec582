-- Every commit adds a log entry. So what the caller has read is out of date, unless the newest entry is the one that it
-- saw, or has the token ARGV[4]. That token is the caller's own commit, which another process may have finished.
local is_committed = head[2][2] == ARGV[4]
if head[1] ~= ARGV[2] and not is_committed and ARGV[4] ~= '*' then
  return redis.error_reply('SUPERSEDED')
end
