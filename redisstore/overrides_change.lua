-- Makes a batch of changes. ARGV is the revision that must be current, if any; the next one; and the
-- history's lifetime. Then, for each change, come a field, a lifetime and the JSON, which is empty to
-- delete it. It returns 1 if it made them.
if ARGV[1] ~= '' and ARGV[1] ~= revision() then return 0 end
local time = call('TIME')
local now, index = time[1] * 1000, indexID()
call('SET', REVISION, ARGV[2], 'PX', 60000) -- first, so that a full Redis refuses before anything is removed

-- Numbers follow the clock, so that none is used again after a restart from a snapshot.
local number = math.max(time[1] * 1e6 + time[2], tonumber(lastBatch()))
local function dropOf(value) return tonumber(string.match(value or '', '^%d+')) or 0 end
local function note(field, drop)
  number = number + 1
  call('ZADD', CHANGES, whole(-number), field)
  call('ZADD', DROPS, whole(drop), field)
end

if not index then
  index = ARGV[2]
  call('UNLINK', CHANGES, DROPS)
  local all = call('HGETALL', OVERRIDES)
  for i = 1, #all, 2 do note(all[i], dropOf(all[i + 1])) end
end

for i = 4, #ARGV, 3 do
  local field, json = ARGV[i], ARGV[i + 2]
  -- A change stays listed for as long as an instance could hold what it replaces.
  local drop = dropOf(call('HGET', OVERRIDES, field))
  if json ~= '' then
    drop = math.max(drop, now + ARGV[i + 1])
    call('HSET', OVERRIDES, field, whole(drop) .. ' ' .. json)
    note(field, drop)
  elseif call('HDEL', OVERRIDES, field) == 1 then
    note(field, drop)
  end
end

-- Each batch clears away more ended overrides than it can add.
local oldest, ended = call('ZRANGE', DROPS, 0, #ARGV + 50, 'WITHSCORES'), 0
for i = 1, #oldest, 2 do
  if tonumber(oldest[i + 1]) > now then break end
  ended = ended + 1
  call('HDEL', OVERRIDES, oldest[i])
  call('ZADD', CHANGES, '-inf', oldest[i]) -- to the front, since the ACL user can remove only by rank
end
if ended > 0 then
  call('ZREMRANGEBYRANK', DROPS, 0, ended - 1)
  call('ZREMRANGEBYRANK', CHANGES, 0, ended - 1)
end

call('ZADD', HISTORY, whole(number), whole(number))
call('ZREMRANGEBYRANK', HISTORY, 0, -HISTORY_SIZE - 1)
call('EXPIRE', HISTORY, ARGV[3])
call('SET', INDEX, '1 ' .. index .. ' ' .. indexState())
local last = math.max(tonumber(call('ZRANGE', DROPS, -1, -1, 'WITHSCORES')[2] or 0), now + 60000)
for _, key in ipairs({ OVERRIDES, REVISION, CHANGES, DROPS, INDEX }) do call('PEXPIREAT', key, whole(last)) end
return 1
