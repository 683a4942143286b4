package replay

import (
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// A Report is the outcome of a replay, and the form of its JSON.
type Report struct {
	// Requests counts every request that was read, the Late ones included.
	Requests int64 `json:"requests"`
	// Refusals counts each request once, by its client's address, and leaves out dry runs.
	Refusals
	// Late requests were too far out of order to be replayed.
	Late int64 `json:"late"`
	// Unrouted requests matched no route, or were not HTTP.
	Unrouted int64 `json:"unrouted"`
	// Skipped counts the lines that were unreadable or too long, in all Logs.
	Skipped            int64   `json:"skipped"`
	Queued             int64   `json:"queued"`
	LongestWaitSeconds float64 `json:"longest_wait_seconds"`

	From  time.Time `json:"from,omitzero"`
	Until time.Time `json:"until,omitzero"`
	// Every chart's first column starts at ChartStart, and each is ChartSeconds wide.
	ChartStart   time.Time `json:"chart_start,omitzero"`
	ChartSeconds int64     `json:"chart_seconds"`

	Limits   []LimitReport       `json:"limits"`
	Switches []SwitchReport      `json:"switches"`
	Against  *Comparison         `json:"against,omitempty"`
	Logs     []accesslog.Summary `json:"logs"`
	// Notes say what the figures leave out, or rest on.
	Notes []string `json:"notes"`
}

// Refusals says who was refused, and when.
type Refusals struct {
	Refused int64 `json:"refused"`
	// Share is the part of the replayed requests that was refused, from 0 to 1.
	Share   float64 `json:"share"`
	Clients int64   `json:"clients"`
	// Estimated is set if there were too many clients to remember: some may count twice.
	Estimated   bool       `json:"estimated,omitempty"`
	MostRefused []KeyCount `json:"most_refused"`
	Chart       []int64    `json:"chart"`
}

// A KeyCount is a client, and how often it was refused. The key is empty for
// the requests that lacked one.
type KeyCount = fusebox.KeyCount

// A LimitReport is one limit's part. Its clients are its keys or, if it has none, addresses.
type LimitReport struct {
	Name   string       `json:"name"`
	Rate   fusebox.Rate `json:"rate"`
	By     string       `json:"by,omitempty"`
	DryRun bool         `json:"dry_run,omitempty"`
	// Replayable is false if the log lacks its label, so that it judged nothing.
	Replayable bool `json:"replayable"`
	// Requests counts those that it judged, and Unknown those whose label the log cannot tell.
	Requests int64 `json:"requests"`
	Unknown  int64 `json:"unknown"`
	Refusals
	Peak *Peak `json:"peak,omitempty"`
}

// A Peak is the spread, over clients, of the most requests that each made in any span of Seconds.
type Peak struct {
	Seconds   float64 `json:"seconds"`
	Clients   int64   `json:"clients"`
	Estimated bool    `json:"estimated,omitempty"`
	Median    int64   `json:"median"`
	P99       int64   `json:"p99"`
	Highest   int64   `json:"highest"`

	period time.Duration
}

// A SwitchReport counts the requests to the guards that name one switch, or a switch that follows it.
type SwitchReport struct {
	Name     string `json:"name"`
	Requests int64  `json:"requests"`
	Refusals
}

// A Comparison sets the rules against older ones, request by request.
type Comparison struct {
	Refused         int64    `json:"refused"`
	NewlyRefused    Refusals `json:"newly_refused"`
	NoLongerRefused Refusals `json:"no_longer_refused"`
	// NewClients counts the clients that the old rules never refused.
	NewClients int64 `json:"new_clients"`
}

func (r *run) report(logs []*accesslog.Reader, merged *accesslog.Merger) *Report {
	totals := r.rules.totals
	report := &Report{
		Requests: r.requests + merged.Late, Late: merged.Late, Unrouted: r.rules.unrouted,
		Queued: totals.queued, LongestWaitSeconds: totals.longestWait.Seconds(),
		Limits: []LimitReport{}, Switches: []SwitchReport{},
	}
	var axis axis
	if r.requests > 0 {
		axis = newAxis(r.first, r.last)
		report.From, report.Until = time.Unix(0, r.first).UTC(), time.Unix(0, r.last).UTC()
		report.ChartStart, report.ChartSeconds = time.Unix(0, axis.start).UTC(), axis.width/int64(time.Second)
	}
	report.Refusals = r.refused.refusals(r.requests, axis)
	for _, name := range slices.Sorted(maps.Keys(totals.limits)) {
		b := totals.limits[name]
		label, lookedFor := r.rules.labels[b.By]
		missing := b.unknown > 0 || lookedFor && !r.logged[label] && !isCompound(b.By)
		report.Limits = append(report.Limits, LimitReport{
			Name: name, Rate: b.Rate, By: b.By, DryRun: b.DryRun,
			Replayable: b.requests > 0 || !missing, Requests: b.requests, Unknown: b.unknown,
			Refusals: b.refused.refusals(b.requests, axis), Peak: b.peaks.summary(),
		})
	}
	for _, name := range slices.Sorted(maps.Keys(totals.switches)) {
		b := totals.switches[name]
		report.Switches = append(report.Switches, SwitchReport{Name: name, Requests: b.requests, Refusals: b.refused.refusals(b.requests, axis)})
	}
	if r.old != nil {
		report.Against = r.comparison(axis)
	}
	for _, log := range logs {
		report.Logs = append(report.Logs, log.Summary)
		report.Skipped += log.Unreadable.Count + log.TooLong.Count
	}
	report.Notes = r.notes(report, merged.Lateness)
	return report
}

func (r *run) comparison(axis axis) *Comparison {
	c := &Comparison{
		Refused:         r.oldRefused.total,
		NewlyRefused:    r.newly.refusals(r.requests, axis),
		NoLongerRefused: r.noLonger.refusals(r.requests, axis),
	}
	for client := range r.newly.byKey {
		if r.oldRefused.byKey[client] == nil {
			c.NewClients++
		}
	}
	return c
}
