-- All that an idle instance sends. KEYS are the runs, the roster, the reports, and the overrides, their
-- revision and the epoch. ARGV is its run, that run's JSON and the lifetime of runs; after how long a
-- silent run is dropped, if at all; then its name in the roster, its lifetime there, its rules version,
-- and its report, which is empty if it has not changed.
--
-- It returns three lists: the time, the overrides' revision, and whether Redis has a report of this
-- instance; each run and its value before this heartbeat, with an empty name if it was dropped; and the
-- name and version of each instance in the roster.
local RUNS, ROSTER, REPORTS, OVERRIDES, REVISION, EPOCH = unpack(KEYS)
local run, info, runsLife, lostAfter, name, life, version, report = unpack(ARGV)
local call = redis.call
local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local function whole(n) return string.format('%.0f', n) end

-- This field has when a run was last dropped, so that one which was only cut off does not take that for a loss of data.
local DROPPED = 'dropped'
local runs = call('HGETALL', RUNS)
call('HSET', RUNS, run, whole(now) .. ' ' .. info)
call('PEXPIRE', RUNS, runsLife)
for i = 1, lostAfter ~= '' and #runs or 0, 2 do
  if runs[i] ~= run and runs[i] ~= DROPPED and now - (string.match(runs[i + 1], '^%d+') or 0) > tonumber(lostAfter) then
    call('HDEL', RUNS, runs[i])
    call('HSET', RUNS, DROPPED, whole(now))
    runs[i] = ''
  end
end

call('HSET', ROSTER, name, whole(now + life) .. ' ' .. version)
call('PEXPIRE', ROSTER, life)
if report ~= '' then call('HSET', REPORTS, name, report) end
call('PEXPIRE', REPORTS, life)
local reported = ''
for _, other in ipairs(call('HKEYS', REPORTS)) do
  if other == name then reported = 'yes' end
end
local all, live = call('HGETALL', ROSTER), {}
for i = 1, #all, 2 do
  local deadline, itsVersion = string.match(all[i + 1], '^(%d+) (.*)$')
  local left = (deadline or 0) - now
  -- A deadline too far ahead was set before the clock stepped back.
  if left > 0 and left <= 2 * life then
    live[#live + 1] = all[i]
    live[#live + 1] = itsVersion
  else
    call('HDEL', ROSTER, all[i])
    call('HDEL', REPORTS, all[i])
  end
end

local revision = (call('GET', REVISION) or '') .. ':' .. call('HLEN', OVERRIDES) .. ':' .. (call('GET', EPOCH) or '')
return { { whole(now), revision, reported }, runs, live }
