-- Keeps the vectors and pictures of sightings that raised alerts, unless the alert was erased or its sighting forgotten.
-- ARGV: the gallery's epoch, and then for each its alert's id, its digest, its time, its vector and its picture.
local STATE, ERASURES, ALERTS, TIMES, VECTORS, THUMBNAILS = unpack(KEYS)
if redis.call('HGET', STATE, 'epoch') ~= ARGV[1] then
  return redis.error_reply('NOGALLERY')
end
for at = 2, #ARGV, 5 do
  local alert, digest, time, vector, jpeg = unpack(ARGV, at, at + 4)
  if redis.call('HGET', ALERTS, alert) ~= '' and redis.call('HEXISTS', ERASURES, digest) == 0 then
    redis.call('ZADD', TIMES, 'NX', time, alert)
    for key, value in pairs({[VECTORS] = vector, [THUMBNAILS] = jpeg}) do
      if value ~= '' then
        redis.call('HSETNX', key, alert, value)
      end
    end
  end
end
