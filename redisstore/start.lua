-- The script is start.lua, bucket.lua, window.lua, restore.lua and take.lua, in that order.
--
-- One run decides a batch of calls, in order. It reads and decides first, then
-- writes each key once. A refusal writes nothing but a lost TTL.
--
-- ARGV[1] is the rules and ARGV[2] the claims; wire.go has their layout and the reply's.
-- ARGV[3], if given, is when the callers stop waiting. A later run charges none of them.
-- ARGV[4], if given, names the run's receipt, ARGV[5] is the run's ID and ARGV[6] the receipt's seconds; see receipts.go.
-- Only a test gives ARGV[7], the time, and ARGV[8], the seconds added to each TTL.
--
-- Instants are microseconds since the epoch, which a double holds exactly.
-- Waits are nanoseconds.

local ceil, min, pack, decode, call = math.ceil, math.min, struct.pack, struct.unpack, redis.call
local RULE, RULE_SIZE, CLAIM, VERDICT, FIVE = '<Bddddd', 41, '<HHBBBdddH', '<Bddd', '<ddddd'
local TOKEN_BUCKET, LEAKY_BUCKET, FIXED_WINDOW = 0, 1, 2
local TAKE, PEEK, GIVE_BACK, ADJUST, WRITE_BACK, USAGE, READ_TIER, RESET = 0, 1, 2, 3, 4, 5, 6, 7
local DRY_RUN, CHECK, HAS_ID = 1, 2, 4
local REFUSED, FITS, WRONG_TYPE = 0, 1, 2
local FOREVER = 2 ^ 62
local LONG_PERIOD = 900e6 -- limit.LongPeriod

local now, ttlMargin = ARGV[7] and tonumber(ARGV[7]), ARGV[8] or 1
if not now then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
local inTime = now <= (ARGV[3] and tonumber(ARGV[3]) or now)

-- finish returns the reply. The receipt is not among the KEYS, and may fail, since a slot that is being moved must not fail the calls.
local function finish(reply, took)
  reply = table.concat(reply)
  if took and ARGV[4] and ARGV[4] ~= '' then redis.pcall('SETEX', ARGV[4], ARGV[6], ARGV[5] .. reply) end
  return reply
end

-- MGET reads a key of another type as missing, so those must be looked for.
local values, missing = call('MGET', unpack(KEYS)), nil
for i = 1, #KEYS do
  if not values[i] then
    missing = missing or {}
    missing[#missing + 1] = KEYS[i]
  end
end
local otherTypes = missing and call('EXISTS', unpack(missing)) > 0

-- The fast path, for one token bucket whose rule has not changed. Redis makes a
-- script's functions and tables anew for each run, and they cost more than the
-- arithmetic, so this block repeats bucket.lua's inline. If it meets
-- anything else it has written nothing yet, and falls through to take.lua.
do
  local kind, burst, _, permit, drain = decode(RULE, ARGV[1])
  local plain = kind == TOKEN_BUCKET and #ARGV[1] == RULE_SIZE and not otherTypes and inTime
  -- A long-period key that is missing may have a trace, which replies must tell of.
  if plain and missing and burst * permit / drain / 1000 >= LONG_PERIOD then
    for i = 1, #missing do missing[i] = missing[i] .. ' trace' end
    plain = call('EXISTS', unpack(missing)) == 0
  end
  local debts, charged, reply, replies = { 0 }, { false }, { pack('<d', now), '' }, 1
  for i = 1, plain and #KEYS or 0 do
    local value, used = values[i], 0
    if value then
      plain = #value == 40
      if not plain then break end
      local at, debt, itsPermit, itsDrain, shape = decode(FIVE, value)
      plain = at <= now and itsPermit == permit and itsDrain == drain and shape == burst
      if not plain then break end
      used = debt - (now - at) * 1000 * drain
    end
    debts[i] = used > 0 and used or 0
  end

  local claims, at = ARGV[2], 1
  while plain and at <= #claims do
    local key, _, more, flags, mode, cost, bound, _, times, after = decode(CLAIM, claims, at)
    plain, at = more == 0 and mode == TAKE and flags < CHECK, after
    local used, room = debts[key], (burst - cost) * permit
    for j = replies + 1, replies + times do
      local wait, status = 0, REFUSED
      if used > room then wait = min(ceil((used - room + (used > 2 ^ 53 and used / 2 ^ 50 or 0)) / drain), FOREVER) end
      if wait <= bound then used, status, charged[key] = used + cost * permit, FITS, true end
      local left, reset = used <= (burst - 1) * permit and burst - ceil(used / permit) or 0, ceil(used / drain)
      reply[j] = pack(VERDICT, status, wait, left, reset < FOREVER and reset or FOREVER)
    end
    debts[key], replies = used, replies + times
  end

  if plain then
    local life, seconds, took
    for i = 1, #KEYS do
      local needed = ceil(debts[i] / drain / 1e9) + ttlMargin
      if needed ~= life then life, seconds = needed, string.format('%d', min(needed, FOREVER / 1e9)) end
      if charged[i] then
        call('SETEX', KEYS[i], seconds, pack(FIVE, now, debts[i], permit, drain, burst))
        took = true
      elseif call('TTL', KEYS[i]) == -1 then
        call('EXPIRE', KEYS[i], seconds)
      end
    end
    return finish(reply, took)
  end
end
