-- The general path: several limits to a call, every algorithm, changed rules, and every mode.

local STEP = 2e6 -- a clock that is further behind than this has been set back

local SHORTER = 0.9 -- a period that is closer than this to another is the same, as 30 days and a month are

local window, traces, rules = nil, nil, {}
local HAS_TIER, HAS_CALENDAR, nextRule = 8, 16, 1
while nextRule <= #ARGV[1] do
  local kind, burst, age, x, y, warmUp, after = decode(RULE, ARGV[1], nextRule)
  local tier, starts
  if kind % HAS_CALENDAR >= HAS_TIER then tier, after = decode('<d', ARGV[1], after) end
  if kind >= HAS_CALENDAR then
    starts = { decode(FIVE, ARGV[1], after) }
    after = table.remove(starts)
  end
  kind, nextRule = kind % HAS_TIER, after
  if kind < FIXED_WINDOW then
    local leaky = kind == LEAKY_BUCKET
    rules[#rules + 1] = { kind = bucket, burst = burst, age = age, tier = tier, leaky = leaky,
      permit = x, drain = y, warmUp = warmUp, shape = leaky and -burst or burst }
  else
    window = window or newWindow()
    rules[#rules + 1] = { kind = window, burst = burst, age = age, tier = tier, starts = starts,
      fixed = kind == FIXED_WINDOW and not starts, per = x, grain = y }
  end
end

-- period returns a window's length, or the time that a bucket takes to refill.
local function period(rule) return rule.per or math.abs(rule.shape) * rule.permit / rule.drain / 1000 end

for _, rule in ipairs(rules) do rule.long = period(rule) >= LONG_PERIOD end

local function traceOf(key)
  traces = traces or newTraces()
  return traces.of(key)
end

-- verdict packs a reply. One about a state also has what an instance remembers of that.
local function verdict(status, wait, left, reset, c)
  local spent, lowered, restoredAt = c and c.rule.per and c.used or 0, 0, 0
  if c and c.rule.long then
    local t = traceOf(c.key)
    lowered, restoredAt = t.lowered, traces.restoredAt(t)
  end
  return pack('<Bdddddd', status, wait, left, reset, spent, lowered, restoredAt)
end

-- describe is verdict for a claim that does not wait.
local function describe(status, c)
  if not c then return verdict(WRONG_TYPE, 0, 0, 0) end
  local left, reset = c.rule.kind.describe(c)
  return verdict(status, 0, left, reset, c)
end

-- loadKey returns false for a key that is not ours. Its value is what MGET gave.
local function loadKey(key, value, mayExist, rule)
  local found = value and 'string' or mayExist and call('TYPE', key).ok or 'none'
  local c = false
  if found == 'string' then
    c = bucket.load(value or call('GET', key), rule)
  elseif found == 'zset' then
    window = window or newWindow()
    c = window.load(key)
  elseif found == 'none' then
    c = { at = now, used = 0, rule = rule, dirty = false }
    if rule.per then window.start(c, key) end
  end
  if c then c.key, c.stored = key, found ~= 'none' end
  return c
end

-- A bucket cannot hold a window's count for it, nor a window a bucket's. So a rule of the
-- other kind with a shorter period leaves a long-period count alone, and counts beside it.
local function load(i, rule)
  local c = loadKey(KEYS[i], values[i], otherTypes, rule)
  if c and c.rule.kind ~= rule.kind and period(c.rule) >= LONG_PERIOD and period(rule) < SHORTER * period(c.rule) then
    local beside = loadKey(KEYS[i] .. ' short', false, true, rule)
    if not beside or beside.stored then return beside end
    c.copyTo = beside.key -- it starts from what was spent, as after any change of rule
  end
  return c
end

-- adopt moves a state to another rule and keeps what was spent, as
-- internal/engine/limit does. There a bucket forgets debt beyond its new burst. Here
-- instances with the old rule may still be calling, and would get that much back
-- each time the rule alternates, so the shadow remembers it for them. For the same
-- reason a window keeps its entries for as long as a slower rule would count them.
local function adopt(c, rule, time)
  local old = c.rule
  if old.per == rule.per and old.fixed == rule.fixed and old.permit == rule.permit and old.drain == rule.drain
    and old.shape == rule.shape and old.warmUp == rule.warmUp then
    c.rule = rule
    return
  end
  old.kind.advance(c, time - rule.age)
  local wasLong = period(old) >= LONG_PERIOD
  c.rule, c.adopted, c.blurred = rule, true, c.blurred or wasLong
  if c.keep and c.last >= 0 and (not rule.per or rule.per > old.per) then
    local oldest = window.recall(c)
    if not rule.per then c.at = min(c.at, oldest) end -- a bucket has been draining since then
  end
  if old.per and rule.per then
    if old.per > rule.per and c.used > 0 then c.keep = max(c.keep or 0, window.clearAt(c, old)) end
    return
  end

  local permits = old.per and c.used or c.used / old.permit
  local fade = old.per and permits / old.per or 1000 * old.drain / old.permit
  if c.shadow and c.shadow > permits then permits, fade = c.shadow, c.fade end
  c.shadow = nil
  if c.copyTo then c.key, c.blurred = c.copyTo, nil end
  if rule.per then
    local dirty = c.dirty
    window.start(c, c.key)
    if permits > 0 then window.charge(c, ceil(permits), 0) end
    if permits > fade * rule.per then c.keep = c.at + permits / fade end
    c.stored, c.dirty = true, dirty
    return
  end
  local drainsSooner = wasLong and fade < 1000 * rule.drain / rule.permit and period(rule) < LONG_PERIOD
  if permits > rule.burst or drainsSooner and permits > 0 then c.shadow, c.fade = permits, fade end
  c.used = ceil(min(permits, rule.burst) * rule.permit)
end

local states = {}

-- bringUp moves a state on to now, under a rule.
local function bringUp(c, rule)
  if not c then return false end
  local time = now + (c.offset or 0)
  if time < c.at - STEP then time, c.offset, c.dirty = c.at, c.at - now, true end
  if c.rule ~= rule then
    adopt(c, rule, time)
    if c.keep and c.keep <= time then c.keep = nil end
  end
  rule.kind.advance(c, time)
  if c.at > time then c.ahead = (c.at - time) * 1000 end
  return c
end

-- fetch returns the state that this run works on.
local function fetch(i, rule)
  local c = states[i]
  if c == nil then
    c = load(i, rule)
    states[i] = c
  elseif c and c.rule == rule then
    return c
  end
  return bringUp(c, rule)
end

-- resetKey deletes a count. Its rule stands in for the key's own, which an operator does not give.
local function resetKey(i, rule)
  local t, c = traceOf(KEYS[i]), states[i] or loadKey(KEYS[i], values[i], true, rule)
  if c then
    c.rule.kind.advance(c, now + (c.offset or 0))
    traces.lower(t, max(c.rule.kind.permits(c), c.shadow or 0))
  end
  t.resetAt, t.dirty = now, true
  traces.keep(t, max(period(rule), call('TTL', KEYS[i]) * 1e6))
  call('UNLINK', KEYS[i], KEYS[i] .. ' short')
  traces.save(KEYS[i])
  values[i], states[i] = false, nil
end

-- operate does an operator's work on one key, and returns the verdict.
local function operate(mode, i, rule, tierKey)
  if mode == READ_TIER then return verdict(FITS, 0, tonumber(values[tierKey] or 0) or 0, 0) end
  if mode == RESET then
    resetKey(i, rule)
    return verdict(FITS, 0, 0, 0)
  end
  local c = bringUp(load(i, rule), rule) -- a state of its own, which is never saved
  if not c then return verdict(WRONG_TYPE, 0, 0, 0) end
  local _, reset = rule.kind.describe(c)
  return verdict(FITS, rule.kind.wait(c, 1), rule.per and c.used or ceil(c.used / rule.permit), reset)
end

-- restore checks one key against the memory that is packed at a place in the claims. It returns
-- the verdict, which fits if Redis had lost any of that, and the place after the memory.
local function restore(c, at)
  local f = { decode('<Bdddddddd', ARGV[2], at) }
  local memory = { lost = f[1] == 1, spent = f[2], lowered = f[3], at = f[4], takenAt = f[5],
    seenSpent = f[6], seenLowered = f[7], seenAt = f[8], sinceOutage = f[9] }
  traces = traces or newTraces()
  return describe(c and traces.restore(c, memory) and FITS or REFUSED, c), f[10]
end

-- correct makes an adjustment, or gives a charge back, and notes how far that lowers a long-period count.
local function correct(c, mode, permits, bound, chargedAt)
  local rule, kind = c.rule, c.rule.kind
  local before = kind.permits(c)
  local refunds = mode == GIVE_BACK or permits < 0
  if refunds and rule.long and chargedAt > 0 and chargedAt < traceOf(c.key).resetAt then return end -- the reset has refunded it
  if mode == ADJUST then
    kind.adjust(c, permits, bound, chargedAt + (c.offset or 0))
  elseif not c.adopted then
    kind.giveBack(c, permits, chargedAt + (c.offset or 0), bound)
  end
  if rule.long and kind.permits(c) < before then
    local t = traceOf(c.key)
    traces.lower(t, before - kind.permits(c))
    -- Without its newest entry, a log cannot show which of the permits that an instance remembers have expired.
    c.blurred = c.blurred or rule.per and window.slides(rule)
  end
end

-- isFirst reports whether a correction that may be repeated has yet to be made, and notes that it has been.
local function isFirst(c, id)
  local seconds = '90' -- store.RepeatableFor, and time for the last repeat to arrive
  return call('SET', string.format('%s settled %.0f', c.key, id), '1', 'NX', 'EX', seconds)
end

local reply, replies, took = { pack('<d', now) }, 1, false
local state, cost, bound, flags, waits = {}, {}, {}, {}, {}

-- decide handles one call of n claims, and reports whether it charged them.
local function decide(n, charge)
  for j = 1, n do
    local c = state[j]
    local wait = c.rule.kind.wait(c, cost[j])
    waits[j] = wait
    if wait > 0 and wait + (c.ahead or 0) > bound[j] and flags[j] % CHECK ~= DRY_RUN then charge = false end
  end
  for j = 1, n do
    local c, wait = state[j], waits[j]
    local kind, ahead = c.rule.kind, c.ahead or 0
    local totalWait = wait > 0 and wait + ahead or 0
    local fits = totalWait <= bound[j]
    if charge and fits and flags[j] < CHECK then kind.charge(c, cost[j], wait) end
    local left, reset = kind.describe(c)
    reply[replies + j] = verdict(fits and FITS or REFUSED, totalWait, left, reset > 0 and reset + ahead or 0, c)
  end
  replies, took = replies + n, took or charge
  return charge
end

local claims, at = ARGV[2], 1
while at <= #claims do
  local n, ours = 0, true
  local key, rule, more, mode, times, chargedAt
  repeat
    n = n + 1
    key, rule, more, flags[n], mode, cost[n], bound[n], chargedAt, times, at = decode(CLAIM, claims, at)
    rule = rules[rule]
    local c = mode < USAGE and fetch(key, rule)
    if c and rule.tier and (mode == TAKE or mode >= ADJUST and cost[n] > 0) then
      c.tierKey = chargedAt
      if mode == TAKE or not (c.tier or values[c.tierKey]) then c.tier = string.format('%.0f', rule.tier) end
    end
    state[n], ours = c, ours and c
  until more == 0

  local due = ours
  if flags[1] >= HAS_ID then
    local id
    id, at = decode('<d', claims, at)
    flags[1], due = flags[1] - HAS_ID, ours and isFirst(state[1], id)
  end

  if mode >= USAGE then
    reply[replies + 1] = operate(mode, key, rule, chargedAt)
    replies, times = replies + 1, times - 1
  elseif mode == WRITE_BACK then
    reply[replies + 1], at = restore(state[1], at)
    replies, times = replies + 1, 0
  elseif not ours or mode > PEEK then
    for _ = 1, due and times or 0 do correct(state[1], mode, cost[1], bound[1], chargedAt) end
    for j = 1, n do reply[replies + j] = describe(REFUSED, state[j]) end
    replies, times = replies + n, times - 1
  else
    repeat times = times - 1 until not decide(n, mode == TAKE and inTime and due) or times == 0
  end
  -- A refusal changes nothing, so the identical calls behind it get the same verdict.
  for j = replies + 1, replies + times * n do reply[j] = reply[j - n] end
  replies = replies + times * n
end

local function updateTrace(c)
  local t = traceOf(c.key)
  if c.dirty and c.blurred then t.blurredAt, t.dirty = now, true end
  if t.lowered > 0 or t.blurredAt == now then traces.keep(t, max(c.rule.kind.life(c) / 1000, period(c.rule))) end
  c.traced = t.lowered > 0 or traces.restoredAt(t) > 0
end

local texts = {}
for i = 1, #KEYS do
  local c = states[i]
  local hasTrace = c and (c.rule.long or c.blurred)
  if hasTrace then updateTrace(c) end
  if c and (c.dirty or c.stored) then
    local kind, key = c.rule.kind, c.key
    local life = ceil((kind.life(c) + (c.ahead or 0)) / 1e9) + ttlMargin
    local seconds = texts[life]
    if not seconds then
      seconds = string.format('%d', min(life, FOREVER / 1e9))
      texts[life] = seconds
    end
    if c.tierKey and (c.dirty or c.tier and c.tier ~= values[c.tierKey]) then
      call('SETEX', KEYS[c.tierKey], seconds, c.tier or values[c.tierKey])
    end
    if c.dirty then
      kind.save(c, key, seconds)
    else
      local ttl = call('TTL', key)
      if ttl == -1 or c.adopted and ttl < life - ttlMargin then call('EXPIRE', key, seconds) end
    end
  end
  -- A full Redis takes a run's writes only once one has removed something. So the trace follows a count that it took.
  if hasTrace then traces.save(c.key) end
end
return finish(reply, took)
