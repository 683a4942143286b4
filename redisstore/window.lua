-- Windows. This file mirrors internal/engine/limit/window.go.
--
-- The log is a sorted set, scored by time. An entry holds the running count of
-- the permits before it, so a log of any length is summed from its two ends and
-- binary-searched. Entries are read on demand into the state:
--
--   log[first..last]   the permits in use, by rank in the set
--   size               the entries that the set has
--   from               the lowest rank that has changed
--   keep               until this instant, expired entries stay in the set:
--                      an earlier, slower rule still counts them (see adopt)
--
-- A calendar window is stored as a sliding one of its greatest length. Whoever reads it
-- under another rule, or knows no calendars, then drops none of its permits early.
--
-- Most runs need no window, so its functions are made on demand.
local function newWindow()
  local window, floor = {}, math.floor
  local WRAP = 2 ^ 52 -- running counts wrap here, and so stay exact
  local ENTRY, ENTRY_SIZE = '<ddddddB', 49
  local MAX_MOVED = 256 -- entries that one run trims from a key, or moves to give a permit back
  local MAX_KEPT = 4096

  local function entry(c, rank)
    local e = c.log[rank]
    if not e then
      local index = string.format('%d', rank)
      local at, before, n = decode(ENTRY, call('ZRANGE', c.key, index, index)[1])
      e = { at = at, before = before, n = n }
      c.log[rank] = e
    end
    return e
  end

  -- upTo counts the permits in use, up to and including e.
  local function upTo(c, e) return (e.before - entry(c, c.first).before) % WRAP + e.n end

  -- search returns the first rank whose entry passes a test, or last + 1. It
  -- looks near the oldest entry first, where the answer usually is.
  local function search(c, passes)
    local low, high, step = c.first, c.last + 1, 0
    while low < high do
      local rank = min(low + step, floor((low + high) / 2))
      if passes(entry(c, rank)) then high = rank else low = rank + 1 end
      step = 2 * step + 1
    end
    return low
  end

  local function returnAt(rule, chargedAt)
    if rule.starts then
      for _, start in ipairs(rule.starts) do
        if start > chargedAt then return start end
      end
    end
    return (rule.fixed and chargedAt - chargedAt % rule.per or chargedAt) + rule.per
  end

  function window.advance(c, now)
    c.at = max(c.at, now)
    if c.first > c.last or returnAt(c.rule, entry(c, c.last).at) <= c.at then
      c.first, c.used = c.last + 1, 0
      return
    end
    c.first = search(c, function(e) return returnAt(c.rule, e.at) > c.at end)
    c.used = upTo(c, entry(c, c.last))
  end

  function window.wait(c, cost)
    if c.used == 0 then return 0 end
    local turn, over = max(c.at, entry(c, c.last).at), c.used + cost - c.rule.burst
    if over > 0 then
      local rank = min(search(c, function(e) return upTo(c, e) >= over end), c.last)
      turn = max(turn, returnAt(c.rule, entry(c, rank).at))
    end
    return min((turn - c.at) * 1000, FOREVER)
  end

  function window.charge(c, cost, wait)
    local at, grain = c.at + floor(wait / 1000 + 0.5), c.rule.grain
    local last = c.last >= 0 and entry(c, c.last)
    if c.used > 0 and (c.rule.starts and returnAt(c.rule, last.at) == returnAt(c.rule, at)
      or not c.rule.starts and floor(last.at / grain) == floor(at / grain)) then
      last.at, last.n = at, last.n + cost
    else
      c.last = c.last + 1
      c.log[c.last] = { at = at, before = last and (last.before + last.n) % WRAP or 0, n = cost }
    end
    c.used, c.from, c.dirty = c.used + cost, min(c.from, c.last), true
  end

  function window.describe(c)
    if c.used == 0 then return c.rule.burst, 0 end
    local last = entry(c, c.last)
    return last.at > c.at and 0 or max(c.rule.burst - c.used, 0), min((returnAt(c.rule, last.at) - c.at) * 1000, FOREVER)
  end

  -- giveBack erases permits whose turn was some time after an instant.
  function window.giveBack(c, cost, at, later)
    at = at + floor(later / 1000 + 0.5)
    local rank = search(c, function(e) return e.at >= at end)
    if returnAt(c.rule, at) <= c.at or rank > c.last or c.last - rank > MAX_MOVED then return end
    local e = entry(c, rank)
    local n = min(cost, e.n)
    e.n = e.n - n
    local gap = e.n == 0 and 1 or 0
    for i = rank + 1, c.last do
      local moved = entry(c, i)
      moved.before, c.log[i - gap] = (moved.before - n) % WRAP, moved
    end
    c.last, c.used, c.from, c.dirty = c.last - gap, c.used - n, min(c.from, rank), true
  end

  -- adjust charges permits, up to the most that a key can owe, or refunds them from the turn at an instant.
  function window.adjust(c, permits, most, at)
    if permits < 0 then
      local want = c.used + permits
      repeat -- a charge that came late may lie behind smaller ones
        local before = c.used
        window.giveBack(c, before - want, at, 0)
      until c.used <= want or c.used == before
      return
    end
    if c.used >= most then return end
    -- The log stays in order behind calls that are waiting.
    window.charge(c, min(permits, most - c.used), c.used > 0 and max(entry(c, c.last).at - c.at, 0) * 1000 or 0)
  end

  function window.permits(c) return c.used end
  function window.slack() return 0 end

  function window.slides(rule) return not rule.fixed and not rule.starts end

  -- stillOut returns how many of the permits that were spent by an instant may still be. A sliding window returns
  -- them one by one, so a log that reaches back over that instant is believed, unless it is known to lack some.
  function window.stillOut(c, permits, at, lacksSome)
    local oldest = not lacksSome and window.slides(c.rule) and c.used > 0 and entry(c, c.first)
    local spansIt = oldest and (oldest.at <= at or oldest.before > 0) and at <= entry(c, c.last).at
    return (spansIt or returnAt(c.rule, at) <= c.at) and 0 or permits
  end

  -- putBack charges permits at an earlier instant, as far as the log stays in order.
  -- They may stand in for permits that takeOff erased, whose refunds will look for them at that time.
  function window.putBack(c, permits, at)
    at = min(max(at, c.erasedAt or 0), c.at)
    if c.last >= 0 then at = max(at, entry(c, c.last).at) end
    window.charge(c, ceil(permits), (at - c.at) * 1000)
  end

  -- takeOff erases the newest permits.
  function window.takeOff(c, permits)
    while permits > 0 and c.used > 0 do
      local last = entry(c, c.last)
      local n = min(ceil(permits), last.n)
      c.erasedAt = max(c.erasedAt or 0, last.at)
      last.n, c.used, permits = last.n - n, c.used - n, permits - n
      c.from, c.dirty = min(c.from, c.last), true
      if last.n == 0 then c.last = c.last - 1 end
    end
  end

  function window.life(c)
    local _, life = window.describe(c)
    return c.keep and max(life, (c.keep - c.at) * 1000) or life
  end

  -- clearAt returns when all the permits in use have expired under a rule.
  function window.clearAt(c, rule) return returnAt(rule, entry(c, c.last).at) end

  -- recall puts the kept entries back in use, and returns the time of the oldest.
  function window.recall(c)
    c.first, c.keep = 0, nil
    c.used = upTo(c, entry(c, c.last))
    return entry(c, 0).at
  end

  -- start gives the state an empty log.
  function window.start(c, key)
    c.key, c.log, c.first, c.last, c.size, c.from, c.used, c.keep = key, {}, 0, -1, 0, 0, 0, nil
  end

  -- load returns false if the set is not a window's. Its newest entry also holds the rest of the state.
  function window.load(key)
    local member, size = call('ZRANGE', key, '-1', '-1')[1], call('ZCARD', key)
    if #member ~= ENTRY_SIZE and #member ~= ENTRY_SIZE + 8 then return false end
    local at, before, n, seen, offset, per, fixed = decode(ENTRY, member)
    if fixed > 1 then return false end
    local c = { at = seen, offset = offset, rule = { kind = window, per = per, fixed = fixed == 1 } }
    window.start(c, key)
    c.last, c.size, c.from, c.log[size - 1] = size - 1, size, size, { at = at, before = before, n = n }
    local keep = #member > ENTRY_SIZE and decode('<d', member, ENTRY_SIZE + 1)
    if keep and keep > now + offset then c.keep = keep end
    return c
  end

  function window.save(c, key, seconds)
    local first = c.keep and max(c.first - MAX_KEPT, 0) or c.first
    if first > c.last then return call('UNLINK', key) end
    local from, trim = max(min(c.from, c.last), first), min(first, MAX_MOVED)
    -- The oldest kept entry stays. Its running count then stands for those that are trimmed behind it.
    local spared = c.keep and 1 or 0
    entry(c, c.last)
    if c.size == 0 or first >= c.from then
      if c.stored then call('UNLINK', key) end
    else
      -- A full Redis lets a script that has removed something go on writing. This no-op write makes it fail first.
      call('ZADD', key, 'XX', '0', '')
      if from < c.size then call('ZREMRANGEBYRANK', key, string.format('%d', from), '-1') end
      if trim > spared then call('ZREMRANGEBYRANK', key, string.format('%d', spared), string.format('%d', trim - 1)) end
    end
    for rank = from, c.last do
      local e = c.log[rank]
      local member = pack(ENTRY, e.at, e.before, e.n, c.at, c.offset or 0, c.rule.per, c.rule.fixed and 1 or 0)
      if c.keep then member = member .. pack('<d', c.keep) end
      call('ZADD', key, string.format('%.0f', e.at), member)
    end
    call('EXPIRE', key, seconds)
  end

  return window
end
