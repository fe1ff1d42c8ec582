-- Claims an alert under each key, unless another was claimed there within ARGV[1] milliseconds of its time.
-- ARGV[2] is how long claims are kept, so that a sighting read again gets the same answer.
-- ARGV[3] is how many claims are compared. Each key then has four arguments: the time, the sighting, the alert's id and
-- the delay, as in `Claim`. Returns the claim that stands for each, as a member ("sighting id delay") and its time.
local cooldown, kept = tonumber(ARGV[1]), tonumber(ARGV[2])

local function digits(number)
  return string.format('%.0f', number)
end

local function standing(key, time, sighting, delay)
  for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, time, time)) do
    if string.sub(member, 1, #sighting + 1) == sighting .. ' ' then
      return {member, time}
    end
  end
  local from, to = '(' .. digits(time - cooldown), '(' .. digits(time + cooldown)
  local near = redis.call('ZRANGEBYSCORE', key, from, to, 'WITHSCORES', 'LIMIT', '0', ARGV[3])
  for at = 1, #near, 2 do
    local seen = near[at + 1] - (string.match(near[at], '^%S+ %S+ (%S+)$') or 0)
    if math.abs(seen - (time - delay)) < cooldown then
      return {near[at], near[at + 1]}
    end
  end
  return {}
end

local answers = {}
for place, key in ipairs(KEYS) do
  local time, sighting, alert, delay = unpack(ARGV, 4 * place, 4 * place + 3)
  answers[place] = standing(key, time, sighting, delay)
  if #answers[place] == 0 then
    answers[place] = {sighting .. ' ' .. alert .. ' ' .. delay, time}
    redis.call('ZREMRANGEBYSCORE', key, '-inf', digits(time - kept))
    redis.call('ZADD', key, time, answers[place][1])
    redis.call('PEXPIRE', key, ARGV[2])
  end
end
return answers
