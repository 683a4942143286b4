// Package demo runs a small shop on loopback, puts it under fire without and with Fusebox,
// and prints what it measures.
package demo

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
	"github.com/fusebox/fusebox/rules"
)

const customerTimeout = time.Second

// A Demo has one Box for all its acts, so that one dashboard shows them.
type Demo struct {
	Box *fusebox.Box

	network network
	screen  screen

	mu     sync.Mutex
	events []fusebox.Event // not yet shown
}

// New returns a demo that prints to out. Close its Box afterwards.
func New(out io.Writer, colour bool) (*Demo, error) {
	r, err := rules.Parse([]byte(allRules))
	if err != nil {
		return nil, err
	}
	d := &Demo{network: loopback(), screen: screen{out: out, colour: colour}}
	d.Box, err = fusebox.New(r, &fusebox.Options{Instance: "demo", Logger: slog.New(slog.DiscardHandler), OnEvent: d.recordEvent})
	return d, err
}

// Run plays both acts. If ctx ends first, it returns ctx's error.
func (d *Demo) Run(ctx context.Context, dashboard string) error {
	d.screen.opening(dashboard)
	for _, a := range []act{hangAct(), surgeAct()} {
		d.screen.without(&a)
		without, err := d.play(ctx, &a, func(string) fusebox.Guard { return fusebox.Guard{} })
		if err != nil {
			return err
		}
		d.screen.with(&a)
		with, err := d.play(ctx, &a, d.Box.Guard)
		if err != nil {
			return err
		}
		d.screen.summary(&a, without, with)
	}
	d.screen.closing()
	return nil
}

// Stay plays the acts with Fusebox over and over, beside a crawler that meets a rate limit,
// until ctx ends. It prints only the troubles, and what Fusebox does about them.
func (d *Demo) Stay(ctx context.Context, dashboard string) error {
	d.screen.staying(dashboard)
	for {
		for _, a := range []act{hangAct(), surgeAct()} {
			a.flows = append(a.flows, flow{"search", http.MethodGet, "/search"})
			for i, sc := range a.scenes {
				a.scenes[i].seconds, a.scenes[i].rates = 2*sc.seconds, append(slices.Clone(sc.rates), 30)
			}
			if err := d.perform(ctx, &a, d.Box.Guard, d.screen.log); err != nil {
				return err
			}
		}
	}
}

// play shows an act second by second, and returns each flow's stats for the time of trouble.
func (d *Demo) play(ctx context.Context, a *act, guard func(string) fusebox.Guard) ([]openloop.Stats, error) {
	totals := make([]openloop.Stats, len(a.flows))
	err := d.perform(ctx, a, guard, func(s *second) {
		d.screen.row(s)
		if s.measured {
			for i := range totals {
				totals[i].Add(s.stats[i])
			}
		}
	})
	return totals, err
}

// A second is one second of an act, and the outcomes of the requests sent in it.
type second struct {
	number   int
	start    time.Time
	cue      string
	measured bool // it counts in the summary
	senders  sync.WaitGroup
	stats    []openloop.Stats // by flow
	events   []fusebox.Event
}

// perform opens a fresh shop, sends it the act's load, and shows each second once its requests have ended.
func (d *Demo) perform(ctx context.Context, a *act, guard func(string) fusebox.Guard, show func(*second)) error {
	s, err := openShop(ctx, d.network, guard, a.guarded)
	if err != nil {
		return err
	}
	defer s.close()

	// Room for the whole act, so that a slow terminal cannot hold up the load.
	seconds := make(chan *second, a.scenes[0].seconds+a.scenes[1].seconds+a.scenes[2].seconds)
	go sendLoad(ctx, a, s, seconds)
	for sec := range seconds {
		sec.senders.Wait()
		if end := sec.start.Add(time.Second); openloop.SleepUntil(ctx, end) {
			sec.events = d.eventsBefore(end)
			show(sec)
		}
	}
	return ctx.Err()
}

// sendLoad starts each second of the act on time.
func sendLoad(ctx context.Context, a *act, s *shop, seconds chan<- *second) {
	defer close(seconds)
	start, number := time.Now(), 0
	for index, sc := range a.scenes {
		for n := range sc.seconds {
			sec := &second{
				number: number, start: start.Add(time.Duration(number) * time.Second),
				measured: index == trouble && n > 0 && n < sc.seconds-1, stats: make([]openloop.Stats, len(a.flows)),
			}
			if !openloop.SleepUntil(ctx, sec.start) {
				return
			}
			if n == 0 {
				sec.cue = sc.cue
				s.hang(sc.hang)
			}
			for i, f := range a.flows {
				load := openloop.Flow{Client: s.client, Method: f.method, URL: s.urls["front"] + f.path, Rate: sc.rates[i], Deadline: customerTimeout}
				if f == purchases() {
					load.Visit = s.purchase
				}
				sec.senders.Go(func() { sec.stats[i] = load.Run(ctx, sec.start, time.Second) })
			}
			seconds <- sec
			number++
		}
	}
}

func (d *Demo) recordEvent(e fusebox.Event) {
	if e.Kind == fusebox.KindReload {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.events = append(d.events, e)
}

func (d *Demo) eventsBefore(t time.Time) []fusebox.Event {
	d.mu.Lock()
	defer d.mu.Unlock()
	n := 0
	for n < len(d.events) && d.events[n].Time.Before(t) {
		n++
	}
	due := d.events[:n:n]
	d.events = d.events[n:]
	return due
}
