-- What the scripts on overrides share. Their keys are:
--
--   overrides   a hash of "DROP JSON" values. DROP is when Redis may forget one, in milliseconds on its own clock
--   revision    a random value, new at each change, because a counter could repeat after a restart or a failover
--   epoch       a random value. Another one means that Redis has lost data
--   changes     the hash's fields, deleted ones too, scored by the number of their last change, negated
--   drops       the same fields, scored by DROP
--   index       "1 ID STATE": which numbering the two sets have, and the state of the hash that they describe
--   history     the last number of each of the latest batches of changes
--
-- The hash is the truth. The sets only spare everyone from going through all of it, and are made
-- again if anything else has written it. Only commands that the documented ACL user has are used.
local OVERRIDES, REVISION, EPOCH, CHANGES, DROPS, INDEX, HISTORY = unpack(KEYS)
local HISTORY_SIZE, call = 1000, redis.call

local function whole(n) return string.format('%.0f', n) end

-- The sizes are part of the state, as eviction can take one key and leave another.
local function state() return (call('GET', REVISION) or '') .. ':' .. call('HLEN', OVERRIDES) end
local function indexState() return state() .. ':' .. call('ZCARD', CHANGES) .. ':' .. call('ZCARD', DROPS) end
local function revision() return state() .. ':' .. (call('GET', EPOCH) or '') end

-- indexID returns nil unless the sets describe the hash.
local function indexID()
  local id, described = string.match(call('GET', INDEX) or '', '^1 (%S+) (.*)$')
  return described == indexState() and id or nil
end

local function lastBatch() return call('ZRANGE', HISTORY, -1, -1)[1] or '0' end

-- hasBatch reports whether Redis still has a batch that it once had, or has had too many since to tell.
local function hasBatch(batch)
  if batch == '0' or call('ZREVRANGEBYSCORE', HISTORY, batch, batch)[1] then return true end
  return call('ZCARD', HISTORY) >= HISTORY_SIZE and tonumber(call('ZRANGE', HISTORY, 0, 0)[1]) > tonumber(batch)
end
