// Package replay runs past traffic through a rules file, in the log's own time,
// with the routing, limiter and schedule code that serves traffic.
package replay

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/replay/timeline"
)

// DefaultReorder is how far out of order a log's lines may be, unless told otherwise.
const DefaultReorder = 2 * time.Minute

// batchSize is how many steps are handed on at once. It is even, as a request may make two.
const batchSize = 1024

// batchesAhead is how many batches may wait to be decided.
const batchesAhead = 4

// A Log is one access log.
type Log struct {
	Name string
	io.Reader
}

// Options say how to replay.
type Options struct {
	// Against is other rules, to compare with.
	Against *config.File
	// Guard sends every request through this guard, in place of the routes.
	Guard string
	// Host stands in where a line names none.
	Host string
	// Format, if set, is that of every log.
	Format *accesslog.Template
	// Reorder is how far out of order a log's lines may be.
	Reorder time.Duration
	// Progress, if set, is told now and then how far the replay has come.
	Progress func(requests int64, at time.Time)
}

// A run is one replay.
type run struct {
	Options
	rules, old *simulation // old is nil with nothing to compare
	// queued holds the calls that wait in one guard before they reach the next.
	queued timeline.Queue[*step]

	// The reading goroutine keeps these, until it ends.
	first, last int64
	requests    int64
	fractions   bool   // some time is not a whole second
	hostless    bool   // some line names no host
	logged      []bool // for each label looked for, whether some line could tell it
	clients     clientStats

	refused, oldRefused, newly, noLonger refusalCounter
}

// A call is one request on its way through both sets of rules.
type call struct {
	*accesslog.Request
	undecided           int
	refused, oldRefused bool // under the rules, and under the old ones
	client              string
}

// Run replays the logs, merged by time, through the rules of file.
func Run(ctx context.Context, file config.File, logs []Log, o Options) (*Report, error) {
	labels := loggedLabels(file, o.Against)
	r := &run{Options: o, logged: make([]bool, len(labels))}
	var err error
	if r.rules, err = newSimulation(file, o.Guard, labels); err != nil {
		return nil, err
	}
	if o.Against != nil {
		if r.old, err = newSimulation(*o.Against, o.Guard, labels); err != nil {
			return nil, fmt.Errorf("--against: %w", err)
		}
	}

	readers := make([]*accesslog.Reader, len(logs))
	for i, log := range logs {
		if readers[i], err = accesslog.NewReader(log.Name, log, labels, o.Format); err != nil {
			return nil, err
		}
	}
	requests, err := accesslog.Merge(readers, o.Reorder)
	if err != nil {
		return nil, err
	}
	if err := r.play(ctx, requests); err != nil {
		return nil, err
	}
	if r.rules.lackedGuard {
		return nil, r.rules.noGuard
	}
	if r.old != nil && r.old.lackedGuard {
		return nil, fmt.Errorf("--against: %w", r.old.noGuard)
	}
	return r.report(readers, requests), nil
}

// play reads and routes on one core while it decides on another.
func (r *run) play(ctx context.Context, requests *accesslog.Merger) error {
	batches := make(chan []step, batchesAhead)
	var readErr error
	go func() {
		defer close(batches)
		readErr = r.read(ctx, requests, batches)
	}()
	for batch := range batches {
		for i := range batch {
			r.resume(batch[i].at)
			r.follow(&batch[i])
		}
	}
	r.resume(math.MaxInt64 - 1)
	return readErr
}

func (r *run) read(ctx context.Context, requests *accesslog.Merger, batches chan<- []step) error {
	var ring [batchesAhead + 2][]step // one more is being decided, and one filled
	for turn := 0; ctx.Err() == nil; turn = (turn + 1) % len(ring) {
		batch := ring[turn][:0]
		var err error
		for err == nil && len(batch) < batchSize {
			var request *accesslog.Request
			if request, err = requests.Next(); err == nil {
				batch = r.enter(batch, request)
			}
		}
		ring[turn] = batch
		select {
		case batches <- batch:
		case <-ctx.Done():
		}
		if errors.Is(err, io.EOF) {
			return context.Cause(ctx)
		} else if err != nil {
			return err
		}
		if r.Progress != nil {
			r.Progress(r.requests, time.Unix(0, r.last).UTC())
		}
	}
	return context.Cause(ctx)
}

// enter appends a request's first step under each set of rules.
func (r *run) enter(batch []step, request *accesslog.Request) []step {
	request.Host = cmp.Or(request.Host, r.Host)
	r.requests++
	r.first, r.last = cmp.Or(r.first, request.Time), request.Time
	r.fractions = r.fractions || request.Time%int64(time.Second) != 0
	r.hostless = r.hostless || request.Host == "" && request.Method != ""
	for i, label := range request.Labels {
		r.logged[i] = r.logged[i] || label.Known
	}

	c := &call{Request: request, undecided: 1}
	batch = append(batch, r.rules.enter(c))
	c.client = batch[len(batch)-1].client
	r.clients.add(c, r.rules.trusted)
	if r.old != nil {
		c.undecided++
		batch = append(batch, r.old.enter(c))
	}
	return batch
}

// resume goes on with the calls whose wait is over by now.
func (r *run) resume(now int64) {
	for r.queued.First() <= now {
		r.follow(r.queued.Pop())
	}
}

// follow takes a call through its guards, until it is decided or has to wait.
func (r *run) follow(s *step) {
	refused := false
	for len(s.guards) > 0 && !refused {
		var wait time.Duration
		refused, wait = s.simulation.try(s)
		if s.guards = s.guards[1:]; wait > 0 && !refused && len(s.guards) > 0 {
			s.at += int64(wait)
			r.queued.Push(s.at, new(*s)) // a copy, since the batch is reused
			return
		}
	}
	c := s.call
	if s.simulation == r.rules {
		c.refused = refused
	} else {
		c.oldRefused = refused
	}
	if c.undecided--; c.undecided == 0 {
		r.count(c)
	}
}

func (r *run) count(c *call) {
	if c.refused {
		r.refused.add(c.client, c.Time)
	}
	if r.old == nil {
		return
	}
	if c.oldRefused {
		r.oldRefused.add(c.client, c.Time)
	}
	if c.refused && !c.oldRefused {
		r.newly.add(c.client, c.Time)
	} else if c.oldRefused && !c.refused {
		r.noLonger.add(c.client, c.Time)
	}
}
