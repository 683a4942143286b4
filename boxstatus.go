package fusebox

import (
	"context"
	"errors"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/stripe"
)

// Status returns a snapshot. Reading it changes nothing.
func (b *Box) Status() Status {
	b.now() // ends what is overdue, such as an override that has run out

	b.mu.Lock()
	m := b.clock.Moment()
	snap := b.snapshot.Load()
	s := Status{
		Time:          m.Wall,
		Instance:      b.events.instance,
		Rules:         b.rulesStatus,
		Store:         b.store.status,
		Switches:      b.switchStatuses(snap),
		Pools:         b.pools.status(m),
		DroppedEvents: b.events.dropped.Load(),
		Webhook:       b.webhook,
	}
	s.Overrides, s.KeyOverrides = b.overrides.split()
	b.mu.Unlock()

	// Guards and limits may be many, and have locks of their own.
	s.Guards = b.guardStatuses(snap, m)
	s.Limits = b.limitStatuses(snap, m)
	for _, p := range s.Pools {
		p.showInGuard(s.Guards)
	}
	requests, _ := b.requests.Calls()
	s.Requests = RequestStatus{
		Outcomes:  outcomesOf(requests),
		Fallbacks: b.requests.Fallbacks.Load(),
		Recent:    recentOf(&b.requests, m),
	}
	return s
}

func (b *Box) switchStatuses(snap *snapshot) []SwitchStatus {
	noRules := func(name string) SwitchStatus { return SwitchStatus{Name: name, NoRules: true, State: On} }
	return listed(snap.switches, b.unknown.of(KindSwitch), (*compiledSwitch).status, noRules)
}

func (b *Box) guardStatuses(snap *snapshot, m clock.Moment) []GuardStatus {
	bounds := stats.Bounds()
	describe := func(r *compiledGuard) GuardStatus { return r.status(m, bounds[:]) }
	noRules := func(name string) GuardStatus { return GuardStatus{Name: name, NoRules: true} }
	return listed(snap.guards, b.unknown.of(KindBreaker), describe, noRules)
}

func (b *Box) limitStatuses(snap *snapshot, m clock.Moment) []LimitStatus {
	describe := func(r *compiledLimit) LimitStatus { return r.status(m) }
	noRules := func(name string) LimitStatus {
		return LimitStatus{Name: name, NoRules: true, Rate: Rate{Unlimited: true}}
	}
	return listed(snap.limits, b.unknown.of(KindLimit), describe, noRules)
}

// CountRequest is for an adapter whose requests may pass several guards. It counts one in
// [Status.Requests], by the error that it finally came to and whether a fallback served it.
func (b *Box) CountRequest(ctx context.Context, err error, fallback bool) {
	outcome := stats.Succeeded
	switch {
	case err == nil:
	case errors.Is(err, ErrLimited):
		outcome = stats.Limited
	case errors.Is(err, ErrOpen):
		outcome = stats.Open
	case errors.Is(err, ErrFull):
		outcome = stats.Full
	case errors.Is(err, ErrDegraded):
		outcome = stats.Degraded
	default:
		outcome = outcomeOf(ctx, err, errors.Is(err, ErrTimeout))
	}
	b.countRequest(outcome)
	if fallback {
		b.requests.Fallbacks.Add(1)
	}
}

func (b *Box) countRequest(outcome stats.Outcome) {
	i := stripe.Pick()
	b.requests.Begin(i, b.clock.Now())
	b.requests.End(i, outcome)
}

// NoteWebhook is for code that sends notifications. It puts the error
// of the latest delivery in [Status.Webhook] or, with nil, clears it.
func (b *Box) NoteWebhook(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case err == nil:
		b.webhook = WebhookStatus{}
	case b.webhook.Since.IsZero():
		b.webhook = WebhookStatus{Since: clock.Wall(), Error: sampleOf(err)}
	default:
		b.webhook.Error = sampleOf(err)
	}
}
