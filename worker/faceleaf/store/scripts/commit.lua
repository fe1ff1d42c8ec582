-- Runs the commands that `commit.Commit` packed: those in ARGV[6], or else those prepared for the commit ARGV[5].

-- Besides Redis's own commands, a commit may call these. They change keys that others write without the fence.
local procedures = {}

function procedures.remove_pictures_of(digests)
  for i = 1, redis.call('EXISTS', ALERT_SUBJECTS) * #digests do
    local alerts = redis.call('ZRANGE', ALERT_SUBJECTS, '[' .. digests[i], '[' .. digests[i] .. '\255', 'BYLEX')
    for at, entry in ipairs(alerts) do
      alerts[at] = entry:sub(DIGEST_SIZE + 1)
    end
    remove_alert_pictures(alerts)
  end
end

if not is_committed then
  local packed = ARGV[6] or redis.call('HGET', PREPARED, ARGV[5])
  if not packed then
    return redis.error_reply('BROKENLOG')
  end
  for _, command in ipairs(cmsgpack.unpack(packed)) do
    local procedure = procedures[command[1]]
    if procedure then
      procedure(command[2])
    else
      redis.call(unpack(command))
    end
  end
  redis.call('DEL', PREPARED)
end
return read_state()
