-- Restoring long-period counts that Redis has lost, from what instances remember.
--
-- A count that is lower than an instance remembers was either lost or lowered on purpose. To
-- tell which, a key that is lowered or checked gets a trace beside it, with these fields:
--
--   reset, lowered   when it was last reset, and last refunded or moved to another rule
--   checked          when an instance first checked it, lately
--   base, top        the lowest count that Redis is known to have had then, and the highest that was remembered
--
-- top - base permits have been put back. They are added to the count, so that calls which
-- came between the loss and the restoring still count, whichever instance comes first.
--
-- Most runs need none of this, so its functions are made on demand.
local function newTraces()
  local traces = {}
  local VERSION, TRACE, TRACE_SIZE = 1, '<Bddddd', 41
  local CHECK_LASTS = 60e6

  local function read(key)
    local value = redis.pcall('GET', key .. ' trace')
    local t = { reset = 0, lowered = 0, checked = 0, base = 0, top = 0 }
    if type(value) == 'string' and #value == TRACE_SIZE and value:byte() == VERSION then
      t.reset, t.lowered, t.checked, t.base, t.top = select(2, decode(TRACE, value))
    end
    return t
  end

  -- A trace outlives what any instance remembers of its key, and so never gets a shorter life.
  local function write(key, t, seconds)
    key = key .. ' trace'
    seconds = string.format('%d', min(max(seconds, call('TTL', key), CHECK_LASTS / 1e6), FOREVER / 1e9))
    -- A full Redis must still take a reset.
    redis.pcall('SETEX', key, seconds, pack(TRACE, VERSION, t.reset, t.lowered, t.checked, t.base, t.top))
  end

  -- note records that a count is being lowered on purpose. The field is 'reset' or 'lowered'.
  function traces.note(key, field, seconds)
    local t = read(key)
    t[field] = now
    write(key, t, max(seconds, call('TTL', key)))
  end

  -- restore checks a count against the permits that it had at an instant, and reports whether it raised it.
  -- seen is a count that Redis has given since. With lost set, Redis is known to have lost data.
  -- A check from before the instance's latest outage was about another loss.
  function traces.restore(c, permits, at, seen, sinceOutage, lost)
    local t, kind = read(c.key), c.rule.kind
    local remembered, slack = 0, kind.slack(c)
    if at > t.reset then remembered = kind.stillOut(c, permits, at + (c.offset or 0)) end
    local count = min(seen, kind.permits(c))

    local checkedLately = now - t.checked < min(CHECK_LASTS, sinceOutage)
    if checkedLately and at < t.checked then
      lost = lost or t.top > t.base
    elseif checkedLately and remembered <= count + slack then
      return false -- the earlier check stands, for the instances that have yet to come
    else
      t.checked, t.base, t.top = now, count, 0
    end

    local missing = 0
    if lost or t.lowered < at then
      local base, top = min(t.base, count), max(t.top, remembered)
      missing = max(top - base, 0) - max(t.top - t.base, 0)
      if missing > slack then t.base, t.top = base, top end
    end
    if missing > slack then kind.putBack(c, missing, at + (c.offset or 0)) end
    write(c.key, t, 0)
    return missing > slack
  end

  return traces
end
