package redisstore

import (
	"cmp"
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

type runInfo struct {
	Name     string `json:"name"`
	Alias    string `json:"alias,omitempty"`
	Began    int64  `json:"began,omitempty"`
	Sections string `json:"sections,omitempty"`
}

func (f *fleet) rosterName() string { return cmp.Or(f.roster.alias, f.host.Instance()) }

// runArgs returns the heartbeat's arguments about this run.
func (f *fleet) runArgs() []string {
	r := &f.roster
	info := runInfo{f.host.Instance(), r.alias, r.began, f.host.SectionsVersion()}
	own, _ := json.Marshal(info) // only strings and a number
	dropAfter := ""
	// After an outage every instance has been silent, so wait for the others to come back.
	if !r.since.IsZero() && time.Since(r.since) > lostAfter {
		dropAfter = milliseconds(lostAfter)
	}
	return []string{r.run, string(own), milliseconds(journalTTL), dropAfter}
}

// lacksBeat reports whether the runs are from before a heartbeat that Redis confirmed. The run
// itself may have been dropped as lost, but that leaves a later time among the runs.
func lacksBeat(runs []string, run string, beat int64) bool {
	var latest int64
	for ; len(runs) > 1; runs = runs[2:] {
		seen, _ := parseRun(runs[1])
		if runs[0] == run {
			return seen < beat
		}
		latest = max(latest, seen)
	}
	return latest < beat
}

func parseRun(value string) (seen int64, info string) {
	digits, info, _ := strings.Cut(value, " ")
	seen, _ = strconv.ParseInt(digits, 10, 64)
	return seen, info
}

// noteRuns tells the host of instances that were lost, have its name, or have other sections.
func (f *fleet) noteRuns(redisTime string, reply []string) {
	r, name := &f.roster, f.host.Instance()
	now, _ := strconv.ParseInt(redisTime, 10, 64)
	r.began = cmp.Or(r.began, now)
	if lacksBeat(reply, r.run, r.beat.Swap(now)) {
		f.loss.heartbeatMissing.Store(true)
	}
	peers := store.Peers{Sections: map[string]string{}}
	for ; len(reply) > 1; reply = reply[2:] {
		id := reply[0]
		seen, value := parseRun(reply[1])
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
}
