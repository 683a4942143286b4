package redisstore

import (
	"bytes"
	"context"
	_ "embed"
	"encoding/json"
	"maps"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// The roster is a hash of "DEADLINE VERSION" values by instance, on Redis's
// clock. An instance that is killed is gone from the others' count within
// rosterTTL + heartbeatEvery.
const (
	heartbeatEvery = 500 * time.Millisecond
	rosterTTL      = 2 * time.Second
)

//go:embed heartbeat.lua
var heartbeatLua string

var heartbeatScript = newScript(heartbeatLua)

// leaveScript takes an instance's name in the roster, and its run.
var leaveScript = newScript(`
return redis.call('HDEL', KEYS[1], ARGV[1]) + redis.call('HDEL', KEYS[2], ARGV[1]) + redis.call('HDEL', KEYS[3], ARGV[2])`)

var reportsScript = newScript(`
local names, reports = redis.call('HKEYS', KEYS[1]), {}
table.sort(names)
for _, name in ipairs(names) do reports[#reports + 1] = redis.call('HGET', KEYS[2], name) or nil end
return reports`)

// A roster is what this instance knows of the others. Only the watcher uses it.
type roster struct {
	versions map[string]string
	// before is the roster from before the latest outage, and since is when that outage ended.
	before map[string]string
	since  time.Time

	sent      []byte // the report that Redis has
	reportDue time.Time

	run    string       // tells this process from others of its name
	began  int64        // Redis's time at its first heartbeat, in milliseconds
	beat   atomic.Int64 // and at the latest that Redis confirmed; any reader of the overrides can clear it
	alias  string
	shared bool // another has its name
}

// nextReport returns the host's report if Redis lacks it. One that is large or slow to make is made less often.
func (r *roster) nextReport(host store.Host) []byte {
	began := time.Now()
	if r.sent != nil && began.Before(r.reportDue) {
		return nil
	}
	report := host.Report()
	const perByte = time.Microsecond // a megabyte a second
	pause := max(20*time.Since(began), time.Duration(len(report))*perByte)
	r.reportDue = began.Add(min(pause, store.ReportWithin-2*heartbeatEvery))
	if bytes.Equal(report, r.sent) {
		return nil
	}
	r.sent = report
	return report
}

// heartbeat renews this instance's place in the roster, and tells the host
// who else is there. It returns the revision of the overrides.
func (f *fleet) heartbeat(ctx context.Context) (revision string, err error) {
	r, k := &f.roster, &f.keys
	keys := []string{k.runs, k.roster, k.reports, k.overrides, k.revision, k.epoch}
	report := string(r.nextReport(f.host))
	args := append(f.runArgs(), f.rosterName(), milliseconds(rosterTTL), f.host.RulesVersion(), report)
	result, err := f.do(ctx, heartbeatScript, run{keys, args})
	if err != nil {
		return "", err
	}
	var lists [3][]string
	replies, _ := result.ToArray() // the script returns three lists of strings
	for i := range min(len(replies), len(lists)) {
		lists[i], _ = replies[i].AsStrSlice()
	}
	now, revision, reported := lists[0][0], lists[0][1], lists[0][2] != ""
	if !reported {
		r.sent = nil
	}
	f.noteRuns(now, lists[1])
	f.noteRoster(lists[2])
	return revision, nil
}

// noteRoster takes each instance's name and rules version.
func (f *fleet) noteRoster(reply []string) {
	r := &f.roster
	if r.since.IsZero() {
		r.since = time.Now()
	}
	versions := map[string]string{}
	// The first instance back after an outage finds itself alone. Were Redis to
	// fail again now, it would take the whole of every limit as its share.
	if time.Since(r.since) < rosterTTL {
		maps.Copy(versions, r.before)
	}
	for ; len(reply) > 1; reply = reply[2:] {
		versions[reply[0]] = reply[1]
	}
	r.versions = versions
	f.notify(func(h store.Host) { h.Roster(maps.Clone(versions)) })
}

// interrupt notes that heartbeats have failed.
func (r *roster) interrupt() { r.before, r.since, r.sent = r.versions, time.Time{}, nil }

func (f *fleet) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), f.timeout)
	defer cancel()
	// If this fails, the entry expires by itself.
	_, _ = f.do(ctx, leaveScript, run{append(f.rosterKeys(), f.keys.runs), []string{f.rosterName(), f.roster.run}})
}

// Reports implements [store.Fleet].
func (f *fleet) Reports(ctx context.Context) ([]json.RawMessage, error) {
	reply, err := f.list(ctx, reportsScript, run{keys: f.rosterKeys()})
	var reports []json.RawMessage
	for _, report := range reply {
		reports = append(reports, json.RawMessage(report))
	}
	return reports, err
}

func (f *fleet) rosterKeys() []string { return []string{f.keys.roster, f.keys.reports} }
