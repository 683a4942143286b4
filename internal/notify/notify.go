// Package notify posts to a webhook when trouble begins or ends, and when someone changes the rules or an override.
//
// Trouble is an incident, a switch that is off, or a fault of the instance. With Redis, instances hold a notice there for
// each thing to announce: the first to hold it sends the message, and the one that sees it lapse sends its end.
package notify

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	judgeEvery = time.Second
	// sameEventWithin is how far apart instances may see one event, as when a file is rolled out.
	sameEventWithin = 5 * time.Minute
)

// A Notifier serves one Box. A nil one does nothing.
type Notifier struct {
	webhook *webhook
	log     *slog.Logger
	created time.Time
	events  chan fusebox.Event

	// Only Run uses the rest.
	box      *fusebox.Box
	fleet    store.Fleet // nil without Redis
	follower bool        // another instance announces a failure of Redis
	judged   bool        // a round has been
	troubles map[string]*trouble
	repeats  map[string]repeat
}

// A repeat counts like events, so that the second reload of a file is not taken for the first.
type repeat struct {
	count int
	last  time.Time
}

// New checks the webhook's URL. It returns nil for an empty one.
func New(url string, format Format, log *slog.Logger) (*Notifier, error) {
	if url == "" {
		return nil, nil
	}
	w, err := newWebhook(url, format)
	if err != nil {
		return nil, err
	}
	return &Notifier{
		webhook: w, log: log, created: time.Now(), events: make(chan fusebox.Event, maxQueued),
		troubles: map[string]*trouble{}, repeats: map[string]repeat{},
	}, nil
}

// OnEvent is for [fusebox.Options]. It never waits.
func (n *Notifier) OnEvent(e fusebox.Event) {
	if n != nil && e.Kind == fusebox.KindQuota {
		n.sendQuota(e)
	}
	if n == nil || !n.worthSending(e) {
		return
	}
	select {
	case n.events <- e:
	default: // more than a person could read; the journal has them
	}
}

// sendQuota needs no notice in Redis, since only one instance has the event. It is
// never combined with others, because its receiver may pass it on to the customer.
func (n *Notifier) sendQuota(e fusebox.Event) {
	m := eventMessage(e)
	select {
	case n.webhook.quotas <- m:
	default:
		n.log.Warn("a quota's notification was dropped, since the webhook has fallen behind", "limit", e.Name, "key", e.Key)
	}
}

// worthSending leaves out whatever is a change of health.
func (n *Notifier) worthSending(e fusebox.Event) bool {
	switch e.Kind {
	case fusebox.KindOverride: // but not those that an instance finds at its start
		return e.Ended || e.Override.NoRules || e.Override.Since.After(n.created)
	case fusebox.KindReload:
		return e.Error == ""
	default:
		return e.Kind == fusebox.KindLimit || e.Kind == fusebox.KindInstance
	}
}

// Run sends the messages of box, which was given the store s or nil, until ctx ends.
func (n *Notifier) Run(ctx context.Context, box *fusebox.Box, s fusebox.Store) {
	if n == nil {
		return
	}
	if n.box = box; s != nil {
		n.fleet, _ = store.Open(s).(store.Fleet)
	}
	sending, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var sender sync.WaitGroup
	sender.Go(func() {
		n.webhook.deliver(sending, func(err error) {
			if box.NoteWebhook(err); err != nil {
				n.log.Warn("the webhook failed", "error", err)
			}
		})
	})
	ticker := time.NewTicker(judgeEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		n.round(sending, false)
		select {
		case <-ticker.C:
		case <-ctx.Done():
		}
	}
	defer time.AfterFunc(lastPosts, stop).Stop()
	n.round(sending, true)
	close(n.webhook.queue)
	sender.Wait()
}

// round sends what there is to say. The last one waits for nothing.
func (n *Notifier) round(ctx context.Context, last bool) {
	escalations := n.judge(last)
	events, notices := n.takeEvents()
	notices = append(notices, n.notices()...)
	var held store.Held
	shared := false
	if n.fleet != nil {
		var err error
		if held, err = n.fleet.Hold(ctx, notices); err == nil {
			shared, n.follower = true, !held.Leader
		}
	}

	var news []message
	for i, e := range events {
		// Without Redis, an instance sees only what was done to it.
		if !shared || slices.Contains(held.Begun, notices[i].ID) {
			news = append(news, eventMessage(e))
		}
	}
	begun, ended := n.changes(held, shared)
	begun = append(begun, escalations...)
	ended = n.fromRecord(ctx, ended)
	for _, m := range slices.Concat(combined(news), combined(ended), combined(begun)) {
		if n.webhook.push(m) {
			n.log.Warn("a notification was dropped, since the webhook has fallen behind")
		}
	}
}

// takeEvents returns the events that are waiting, and for each a notice whose ID is the same on every instance.
func (n *Notifier) takeEvents() (events []fusebox.Event, notices []store.Notice) {
	maps.DeleteFunc(n.repeats, func(_ string, r repeat) bool { return time.Since(r.last) > sameEventWithin+judgeEvery })
	for range len(n.events) {
		e := <-n.events
		identity := fmt.Sprint(e.Instance, e.Time)
		if o := e.Override; o != nil {
			identity = fmt.Sprint(o.Since.UnixNano(), e.Ended, o.NoRules)
		} else if e.Kind == fusebox.KindReload {
			identity = fmt.Sprint(e.Cause, e.Changes)
		}
		id := fingerprint.Of(fmt.Sprintf("%q %q %q %s", e.Kind, e.Name, e.Key, identity)).String()
		n.repeats[id] = repeat{n.repeats[id].count + 1, time.Now()}
		events = append(events, e)
		notices = append(notices, store.Notice{ID: fmt.Sprint(id, " ", n.repeats[id].count), Lease: sameEventWithin})
	}
	return events, notices
}
