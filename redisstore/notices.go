package redisstore

import (
	"context"
	"strconv"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// Notices are a hash of "DEADLINE END" values by ID, in milliseconds on Redis's clock.
const noticesTTL = 24 * time.Hour

// holdScript takes a run, how long it stays the leader, the hash's lifetime, and whether to drop lapsed
// notices; then each notice's ID, lease and end, and whether to keep an end that is there. It returns the leader,
// how many notices have begun, their IDs, and the ends of those that it dropped.
var holdScript = newScript(`
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local leader = redis.call('GET', KEYS[2]) or ARGV[1]
if leader == ARGV[1] then redis.call('SET', KEYS[2], leader, 'PX', ARGV[2]) end
local reply = {leader, ''}
for i = 5, #ARGV, 4 do
  local held = ARGV[i + 3] == 'true' and redis.call('HGET', KEYS[1], ARGV[i])
  local text = held and string.match(held, '^%d+ (.*)$') or ARGV[i + 2]
  if redis.call('HSET', KEYS[1], ARGV[i], string.format('%.0f ', now + ARGV[i + 1]) .. text) == 1 then
    reply[#reply + 1] = ARGV[i]
  end
end
reply[2] = tostring(#reply - 2)
redis.call('PEXPIRE', KEYS[1], ARGV[3])
local all = ARGV[4] == 'true' and redis.call('HGETALL', KEYS[1]) or {}
for i = 1, #all, 2 do
  local deadline, text = string.match(all[i + 1], '^(%d+) (.*)$')
  if tonumber(deadline or 0) < now then
    redis.call('HDEL', KEYS[1], all[i])
    if text and text ~= '' then reply[#reply + 1] = text end
  end
end
return reply`)

// Hold implements [store.Fleet]. Only one goroutine may call it.
func (f *fleet) Hold(ctx context.Context, notices []store.Notice) (store.Held, error) {
	// After an outage every notice has lapsed, so wait for the others to renew theirs.
	drop := !f.holding.IsZero() && time.Since(f.holding) > lostAfter
	args := []string{f.roster.run, milliseconds(lostAfter), milliseconds(noticesTTL), strconv.FormatBool(drop)}
	for _, n := range notices {
		args = append(args, n.ID, milliseconds(n.Lease), n.End, strconv.FormatBool(n.KeepEnd))
	}
	reply, err := f.list(ctx, holdScript, run{[]string{f.keys.notices, f.keys.notifier}, args})
	if err != nil {
		f.holding = time.Time{}
		return store.Held{}, err
	}
	if f.holding.IsZero() {
		f.holding = time.Now()
	}
	begun, _ := strconv.Atoi(reply[1])
	return store.Held{Leader: reply[0] == f.roster.run, Begun: reply[2 : 2+begun], Ended: reply[2+begun:]}, nil
}
