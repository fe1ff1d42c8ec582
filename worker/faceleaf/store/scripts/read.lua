-- The records at the packed slots in ARGV[4].
return {head[1], head[2][2], records_at(ARGV[4])}
