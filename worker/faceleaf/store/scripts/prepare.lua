-- Keeps the commands ARGV[6] of the commit ARGV[5], for anyone to finish once the first shard has taken that commit.
redis.call('HSET', PREPARED, ARGV[5], ARGV[6])
