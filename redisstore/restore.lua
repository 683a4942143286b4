-- Restoring long-period counts that Redis has lost, from what instances remember.
--
-- Refunds and resets lower a count, so of two counts the higher need not be the later. But two sums only
-- grow: the permits that were ever lowered, and the gross count, which is the count plus those. Every reply
-- tells both, so Redis has lost data exactly if it has less of either than an instance remembers.
-- Each is raised by itself, and so the instances can come in any order.
--
-- A key that is lowered or checked gets a trace beside it, with these fields:
--
--   resetAt       when it was last reset. Nothing from before then is restored
--   blurredAt     when it last fell in a way that the sums do not show exactly
--   expires       when the trace does
--   lowered       the permits that refunds and resets have taken off
--   checkedAt     when an instance first checked it, lately
--   reopenedAt    when a check that had restored the key was last replaced by another
--   gross, back   for the gross count and for lowered: base is the least that Redis is known to have
--                 had then, and top is the most that an instance remembered, if that was more
--
-- top - base has been added to each sum, so that calls which came between the loss and the restoring still count.
--
-- Most runs need none of this, so its functions are made on demand.
local function newTraces()
  local traces, loaded = {}, {}
  local VERSION, TRACE, TRACE_SIZE = 1, '<Bdddddddddd', 81
  local CHECK_LASTS = 60e6
  local FORGETTING = 120e6 -- how late an instance may be to forget a count

  -- of returns a key's trace, which save writes if it is dirty.
  function traces.of(key)
    if loaded[key] then return loaded[key] end
    local value = redis.pcall('GET', key .. ' trace')
    local f = { VERSION, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0 }
    if type(value) == 'string' and #value == TRACE_SIZE and value:byte() == VERSION then f = { decode(TRACE, value) } end
    loaded[key] = { resetAt = f[2], blurredAt = f[3], expires = f[4], lowered = f[5], checkedAt = f[6],
      reopenedAt = f[7], gross = { base = f[8], top = f[9] }, back = { base = f[10], top = f[11] } }
    return loaded[key]
  end

  function traces.save(key)
    local t = loaded[key]
    if not (t and t.dirty) then return end
    t.dirty = false
    local seconds = string.format('%d', min(ceil((t.expires - now) / 1e6), FOREVER / 1e9))
    local value = pack(TRACE, VERSION, t.resetAt, t.blurredAt, t.expires, t.lowered, t.checkedAt, t.reopenedAt,
      t.gross.base, t.gross.top, t.back.base, t.back.top)
    redis.pcall('SETEX', key .. ' trace', seconds, value) -- a full Redis must still take a reset
  end

  -- keep makes a trace outlive what instances remember for a span, or they would take its end for a loss.
  -- It adds a tenth, so that few calls have to write it.
  function traces.keep(t, span)
    if t.expires >= now + span + FORGETTING then return end
    t.expires, t.dirty = now + 1.1 * (span + FORGETTING), true
  end

  -- lower notes that permits were taken off a count. A bucket's are rounded up, which only raises both sums alike.
  function traces.lower(t, permits)
    local rounding = 0.001
    t.lowered, t.dirty = t.lowered + max(ceil(permits - rounding), 0), true
  end

  -- restoredAt returns when the loss that the key was last restored after was found, or zero.
  function traces.restoredAt(t) return (t.gross.top > 0 or t.back.top > 0) and t.checkedAt or 0 end

  -- raise returns what a sum lacks of what an instance remembers, and notes that as added.
  local function raise(sum, remembered, seen, current, slack)
    local base, top = min(sum.base, seen), max(sum.top, remembered)
    local missing = max(max(top - base, 0) - max(sum.top - sum.base, 0), remembered - current)
    if missing <= slack then return 0 end
    sum.base, sum.top = base, top
    return missing
  end

  -- exceedsCheck reports whether a memory has more of either sum than the key's latest check found.
  local function exceedsCheck(c, t, memory)
    local kind = c.rule.kind
    local spent = kind.stillOut(c, memory.spent, memory.takenAt + (c.offset or 0), false)
    return memory.lowered > t.back.base or spent + memory.lowered > t.gross.base + kind.slack(c)
  end

  -- restore checks a count against a memory, which is a store.Count, and reports whether Redis had lost any of that.
  function traces.restore(c, memory)
    local t, kind, offset = traces.of(c.key), c.rule.kind, c.offset or 0
    local gross, slack = kind.permits(c) + t.lowered, kind.slack(c)
    local restored = traces.restoredAt(t) > 0
    -- A check from before the instance's latest outage was about another loss. But an instance can be late to
    -- notice an outage, so a check also stands if it found data lost, or found less than this earlier memory has.
    local checkedLately = now - t.checkedAt < min(CHECK_LASTS, memory.sinceOutage)
    local followedLoss = now - t.checkedAt < CHECK_LASTS and memory.at > t.resetAt
      and (restored or exceedsCheck(c, t, memory))
    local beforeCheck = memory.at < t.checkedAt and (checkedLately or followedLoss)
    local provenLost = memory.lowered > t.lowered or beforeCheck and restored

    local remembered, lowered = 0, 0
    if memory.at > t.resetAt and (memory.at >= t.blurredAt or memory.lost or provenLost) then
      lowered = memory.lowered
      remembered = kind.stillOut(c, memory.spent, memory.takenAt + offset, provenLost) + lowered
    end

    -- A reply that showed the loss tells what Redis had before any calls that have come since.
    -- It is of no use if an earlier check may have restored the key after it.
    local seenAt, seenGross, seenLowered = now, gross, t.lowered
    local replyShowedIt = memory.seenSpent + memory.seenLowered + slack < remembered or memory.seenLowered < lowered
    if replyShowedIt and memory.seenAt > t.reopenedAt and (beforeCheck or not restored) then
      seenAt, seenGross, seenLowered = memory.seenAt, memory.seenSpent + memory.seenLowered, memory.seenLowered
    end

    if not beforeCheck then
      -- Unless there is a new loss, the earlier check stands, for the instances that have yet to come.
      if checkedLately and remembered <= seenGross + slack and lowered <= seenLowered then return false end
      if restored then t.reopenedAt = now end
      t.checkedAt, t.gross, t.back = seenAt, { base = seenGross, top = 0 }, { base = seenLowered, top = 0 }
      t.expires, t.dirty = max(t.expires, now + CHECK_LASTS), true
    elseif seenAt > t.checkedAt then
      seenGross, seenLowered = math.huge, math.huge -- these may include what has been put back
    end

    local charged = raise(t.gross, remembered, seenGross, gross, slack)
    local refunded = raise(t.back, lowered, seenLowered, t.lowered, 0)
    if charged == 0 and refunded == 0 then return false end
    t.lowered, t.dirty, c.dirty = t.lowered + refunded, true, true
    -- Refunds go first, so that a window has the charges at their own time, where later refunds will look for them.
    local takenOff = min(refunded, kind.permits(c))
    kind.takeOff(c, takenOff)
    local left = charged - (refunded - takenOff)
    if left > 0 then kind.putBack(c, left, memory.takenAt + offset) end
    return true
  end

  return traces
end
