-- Runs the commands that `commit.Commit` packed: those in ARGV[6], or else those prepared for the commit ARGV[5].

if not is_committed then
  local packed = ARGV[6] or redis.call('HGET', PREPARED, ARGV[5])
  if not packed then
    return redis.error_reply('BROKENLOG')
  end
  for _, command in ipairs(cmsgpack.unpack(packed)) do
    redis.call(unpack(command))
  end
  redis.call('DEL', PREPARED)
end
return read_state()
