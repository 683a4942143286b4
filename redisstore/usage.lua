-- Adds a batch to a sheet of usage, as store.Tally.Add does.
--
-- KEYS[1] has the writer's latest sequence and the reply that it got; the other keys are the parts of the sheet.
-- ARGV is the sequence, or nothing if the batch is safe to repeat, when the sheet expires, how long the reply is
-- kept, how many keys a part holds, the field for further ones, and the sequence that it follows.
-- Then each addition has its part's place in KEYS, its field, and its numbers followed by its floor.
--
-- The reply has two items for each addition: the tally before it, and the tally after it.
-- Both are empty for a key that found no room. If the batch before it has been lost, the reply is 'lost' alone.

local TALLY, TALLY_SIZE, AMOUNTS, AMOUNTS_SIZE = '<ddddd', 40, '<Bdd', 17
local max, call = math.max, redis.call
local sequence, expires, replyLife, room, otherKeys = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4]), ARGV[5]

local latest = sequence ~= '' and call('GET', KEYS[1])
local latestSequence = 0
if latest then
  local itsSequence, itsReply = cmsgpack.unpack(latest)
  latestSequence = tonumber(itsSequence)
  if itsSequence == sequence then return itsReply end
  -- It has been overtaken on its way, so its writer has had the reply to a copy of it.
  if latestSequence > tonumber(sequence) then return {} end
end
-- Added now, the batch would be covered by the higher tallies that other instances are about to write back.
if latestSequence < tonumber(ARGV[6]) then return { 'lost' } end

local function add(stored, amounts, floor)
  local setsLabel, charge, refund = struct.unpack(AMOUNTS, amounts)
  stored = stored or floor
  local charged, refunded, highest, window, share = struct.unpack(TALLY, stored)
  local leastCharged, leastRefunded, leastHighest, newWindow, newShare = struct.unpack(TALLY, floor)
  if newWindow > window or newWindow == window and newShare > share then window, share = newWindow, newShare end
  charged, refunded = max(charged, leastCharged) + charge, max(refunded, leastRefunded) + refund
  local label = string.sub(setsLabel == 1 and floor or stored, TALLY_SIZE + 1)
  return struct.pack(TALLY, charged, refunded, max(highest, leastHighest), window, share) .. label
end

-- A script has no rollback, so everything is read and worked out before anything is written.
local reply, writes, others = {}, {}, {}
for i = 7, #ARGV, 3 do
  local part, field, amounts = KEYS[tonumber(ARGV[i])], ARGV[i + 1], ARGV[i + 2]
  local before, after = call('HGET', part, field), ''
  if field ~= otherKeys and (before or call('HLEN', part) < room) then
    after = add(before, amounts, string.sub(amounts, AMOUNTS_SIZE + 1))
    writes[#writes + 1] = { part, field, after }
  else
    others[part] = add(others[part] or call('HGET', part, otherKeys), amounts, struct.pack(TALLY, 0, 0, 0, 0, 0))
    before = ''
  end
  reply[#reply + 1] = before or ''
  reply[#reply + 1] = after
end

for _, write in ipairs(writes) do call('HSET', unpack(write)) end
for part, sum in pairs(others) do call('HSET', part, otherKeys, sum) end
for i = 2, #KEYS do call('PEXPIREAT', KEYS[i], expires) end
if sequence ~= '' then call('SET', KEYS[1], cmsgpack.pack(sequence, reply), 'PX', replyLife) end
return reply
