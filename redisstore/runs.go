package redisstore

import (
	"cmp"
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// The runs are a hash of "SEEN JSON" values, one for each process, where SEEN is its latest heartbeat in
// milliseconds on Redis's clock. Unlike the roster it tells apart instances of one name, and it
// keeps an instance that was killed until another has noticed.

// lostAfter is how long an instance must be silent to count as lost. It covers the time to reconnect.
const lostAfter = 2 * rosterTTL

// renewRunScript takes a run, its JSON, the hash's lifetime and, to drop lost runs, lostAfter.
// It returns the time, and then each run and its value. A dropped one has an empty name.
var renewRunScript = newScript(`
local time = redis.call('TIME')
local now = string.format('%.0f', time[1] * 1000 + math.floor(time[2] / 1000))
redis.call('HSET', KEYS[1], ARGV[1], now .. ' ' .. ARGV[2])
redis.call('PEXPIRE', KEYS[1], ARGV[3])
local all = redis.call('HGETALL', KEYS[1])
for i = 1, #all, 2 do
  if ARGV[4] and now - (string.match(all[i + 1], '^%d+') or 0) > tonumber(ARGV[4]) then
    redis.call('HDEL', KEYS[1], all[i])
    all[i] = ''
  end
end
table.insert(all, 1, now)
return all`)

type runInfo struct {
	Name     string `json:"name"`
	Alias    string `json:"alias,omitempty"`
	Began    int64  `json:"began,omitempty"`
	Sections string `json:"sections,omitempty"`
}

func (f *fleet) rosterName() string { return cmp.Or(f.roster.alias, f.host.Instance()) }

// renewRun tells the host of instances that were lost, have its name, or have other sections.
func (f *fleet) renewRun(ctx context.Context) error {
	r, name := &f.roster, f.host.Instance()
	own, _ := json.Marshal(runInfo{name, r.alias, r.began, f.host.SectionsVersion()}) // only strings and a number
	args := []string{r.run, string(own), milliseconds(journalTTL)}
	// After an outage every instance has been silent, so wait for the others to come back.
	if !r.since.IsZero() && time.Since(r.since) > lostAfter {
		args = append(args, milliseconds(lostAfter))
	}
	reply, err := f.list(ctx, renewRunScript, run{[]string{f.keys.runs}, args})
	if err != nil {
		return err
	}
	now, _ := strconv.ParseInt(reply[0], 10, 64)
	r.began = cmp.Or(r.began, now)
	peers := store.Peers{Sections: map[string]string{}}
	for reply = reply[1:]; len(reply) > 1; reply = reply[2:] {
		id := reply[0]
		digits, value, _ := strings.Cut(reply[1], " ")
		seen, _ := strconv.ParseInt(digits, 10, 64)
		var other runInfo
		switch {
		case id == r.run || json.Unmarshal([]byte(value), &other) != nil:
		case id == "":
			peers.Lost = append(peers.Lost, store.Lost{Name: other.Name, LastSeen: time.UnixMilli(seen)})
		case now-seen < rosterTTL.Milliseconds():
			peers.Sections[cmp.Or(other.Alias, other.Name)] = other.Sections
			// One that has not been seen since this began may be the process that this replaces.
			if other.Name == name && seen > r.began {
				peers.SharedName = true
				if cmp.Or(cmp.Compare(cmp.Or(other.Began, seen), r.began), cmp.Compare(id, r.run)) < 0 {
					peers.Alias = name + "~" + r.run[:4]
				}
			}
		}
	}
	if peers.Alias != r.alias || peers.SharedName != r.shared {
		r.alias, r.shared, r.sent = peers.Alias, peers.SharedName, nil
	}
	f.notify(func(h store.Host) { h.Peers(peers) })
	return nil
}
