-- Buckets. This file mirrors internal/engine/limit/bucket.go step for step.
--
-- A key's state, c in the code, has these fields:
--
--   rule, at, used   as in internal/engine/limit; used is a bucket's debt or a window's permits
--   warmth           with a warm-up
--   offset           added to Redis's clock, after that has stepped back
--   shadow, fade     the permits owed under an earlier rule with a larger burst,
--                    and how many of them go each microsecond (see adopt)
--   ahead            how far at is beyond now, after a smaller step
--   key, stored      the key's name, and whether it exists
--   blurred          it is a long-period count, and may have gone down by an unknown amount (see restore.lua)
--   traced           replies must tell of its trace
--   adopted          the rule is not the one that it was stored under
--   dirty            it must be written

local max = math.max

local function timeToDrain(rule, debt)
  local time = ceil(debt / rule.drain)
  return time < FOREVER and time or FOREVER
end

local bucket = {}

function bucket.advance(c, now)
  local elapsed, rule = now - c.at, c.rule
  if elapsed <= 0 then return end
  local used = c.used - elapsed * 1000 * rule.drain
  if used < 0 then
    if c.warmth and rule.warmUp > 0 then c.warmth = max(c.warmth - -used / rule.drain / rule.warmUp, 0) end
    used = 0
  end
  c.at, c.used = now, used
  if c.shadow then
    c.shadow = c.shadow - elapsed * c.fade
    if c.shadow <= 0 then c.shadow = nil end
  end
end

function bucket.wait(c, cost)
  local over, rule = c.used, c.rule
  if not rule.leaky then over = over - (rule.burst - cost) * rule.permit end
  if over <= 0 then return 0 end
  if c.used > 2 ^ 53 then over = over + c.used / 2 ^ 50 end -- sums this large are rounded, and the wait must be enough
  return timeToDrain(rule, over)
end

function bucket.charge(c, cost)
  local permits, rule = cost, c.rule
  if rule.warmUp > 0 then
    local span, warmth = rule.warmUp * rule.drain / rule.permit, c.warmth or 0
    c.warmth = min(warmth + cost / span, 1)
    local before, after = max(0.5 - warmth, 0), max(0.5 - c.warmth, 0)
    permits = permits + 2 * span * (before * before - after * after)
  end
  c.used, c.dirty = c.used + permits * rule.permit, true
  if c.shadow then c.shadow = c.shadow + cost end
end

-- describe returns the permits left and the time until all are back.
function bucket.describe(c)
  local used, rule, left = c.used, c.rule, 0
  if rule.leaky then
    left = used > 0 and 0 or 1
  elseif used <= (rule.burst - 1) * rule.permit then
    left = rule.burst - ceil(used / rule.permit)
  end
  return left, timeToDrain(rule, used)
end

-- giveBack forgives a charge made at an instant and due to be paid some time
-- later, unless calls have queued behind it: their turns would be given twice.
function bucket.giveBack(c, cost, at, later)
  local rule, due = c.rule, (at - c.at) * 1000 + later
  if bucket.wait(c, 0) > 0 and timeToDrain(rule, c.used) > due + 1 then return end
  c.used, c.dirty = max(c.used - min(cost * rule.permit, max(due, 0) * rule.drain), 0), true
end

-- adjust charges permits, up to the most that a key can owe, or refunds them if they are negative.
function bucket.adjust(c, permits, most)
  local permit, before = c.rule.permit, c.used
  most = max(before, most * permit)
  c.used, c.dirty = min(max(before + permits * permit, 0), most), c.dirty or permits > 0 or before > 0 or c.shadow ~= nil
  if c.shadow then
    c.shadow = c.shadow + min(permits, (most - before) / permit)
    if c.shadow <= 0 then c.shadow = nil end
  end
end

-- permits returns the permits that are spent, and slack how far rounding can put that out.
function bucket.permits(c) return c.used / c.rule.permit end
function bucket.slack(c) return 0.01 + (c.used / 2 ^ 40 + 1e6 * c.rule.drain) / c.rule.permit end

-- stillOut returns how many of the permits that were spent at an instant would still be.
function bucket.stillOut(c, permits, at)
  return max(permits - max(c.at - at, 0) * 1000 * c.rule.drain / c.rule.permit, 0)
end

-- putBack charges permits that Redis had lost, and takeOff makes a refund that it had lost.
function bucket.putBack(c, permits) c.used, c.dirty = c.used + ceil(permits * c.rule.permit), true end
function bucket.takeOff(c, permits) bucket.adjust(c, -permits, 0) end

-- life returns the nanoseconds until the quota has fully refilled and the key can expire.
function bucket.life(c)
  local life = c.used / c.rule.drain
  if c.warmth then life = life + c.warmth * c.rule.warmUp end
  if c.shadow then life = max(life, c.shadow / c.fade * 1000) end
  return life
end

-- The value is five doubles, and five more if any of those is needed. A rule's
-- shape is its burst, negated for a leaky bucket.
--
-- load returns false if the value is not a bucket's. It reuses rule if that is the stored one, as it usually is.
function bucket.load(value, rule)
  local size = #value
  if size ~= 40 and size ~= 80 then return false end
  local at, used, permit, drain, shape = decode(FIVE, value)
  if not (at >= 0 and at < 2 ^ 53 and used >= 0 and permit >= 1 and drain >= 1) then return false end
  local c, warmUp = { at = at, used = used, rule = rule, dirty = false }, 0
  if size == 80 then
    warmUp, c.warmth, c.offset, c.shadow, c.fade = decode(FIVE, value, 41)
    if c.shadow == 0 then c.shadow = nil end
  end
  if permit ~= rule.permit or drain ~= rule.drain or shape ~= rule.shape or warmUp ~= rule.warmUp then
    c.rule = { kind = bucket, permit = permit, drain = drain, shape = shape, warmUp = warmUp }
  end
  return c
end

function bucket.save(c, key, seconds)
  local rule = c.rule
  local value = pack(FIVE, c.at, c.used, rule.permit, rule.drain, rule.shape)
  -- The longer value also keeps a traced key off the fast path.
  if rule.warmUp > 0 or c.shadow or c.traced or c.offset and c.offset > 0 then
    value = value .. pack(FIVE, rule.warmUp, c.warmth or 0, c.offset or 0, c.shadow or 0, c.fade or 0)
  end
  call('SETEX', key, seconds, value)
end
