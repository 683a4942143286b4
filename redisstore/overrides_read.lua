-- Reads the changes that an instance has not seen. ARGV is the epoch, index and batch that it last
-- saw and the number that it has read up to; whether it has found a loss itself; a new epoch; the
-- epoch's lifetime; and the size of a page.
--
-- It returns the revision, the index, the last batch, the number read up to, and whether more follow.
-- Then come fields and values, with an empty value for a deleted one. Without an index, that is the whole hash.
local knownEpoch, knownIndex, knownBatch, upTo, foundLoss, newEpoch, lifetime, pageSize = unpack(ARGV)

local epoch = call('GET', EPOCH)
local lost = epoch == knownEpoch and (foundLoss == 'true' or not hasBatch(knownBatch))
if lost or call('TTL', EPOCH) < lifetime - 86400 then
  redis.pcall('SET', EPOCH, not lost and epoch or newEpoch, 'EX', lifetime) -- a full Redis can still be read
end

local index = indexID()
local reply = { revision(), index or '', lastBatch(), '0', '' }
if not index then
  for _, text in ipairs(call('HGETALL', OVERRIDES)) do reply[#reply + 1] = text end
  return reply
end

if index ~= knownIndex or (call('GET', EPOCH) or '') ~= knownEpoch then upTo = '0' end
local page = call('ZREVRANGEBYSCORE', CHANGES, '(-' .. upTo, '-inf', 'WITHSCORES', 'LIMIT', 0, pageSize)
for i = 1, #page, 2 do
  reply[#reply + 1] = page[i]
  reply[#reply + 1] = call('HGET', OVERRIDES, page[i]) or ''
  upTo = whole(-page[i + 1])
end
reply[4], reply[5] = upTo, #page == 2 * pageSize and 'more' or ''
return reply
