-- Makes the lease KEYS[1] last ARGV[2] more milliseconds, if ARGV[1] still holds it. 0 ends it.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
return redis.call('PEXPIRE', KEYS[1], ARGV[2])
