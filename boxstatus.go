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
	b.now()
	b.mu.Lock()
	m, snap := b.clock.Moment(), b.snapshot.Load()
	s := Status{
		Time: m.Wall, Instance: b.events.instance, Rules: b.rulesStatus, Store: b.store.status,
		DroppedEvents: b.events.dropped.Load(), Webhook: b.webhook,
	}
	s.Pools = b.pools.status(m)
	s.Overrides, s.KeyOverrides = b.overrides.split()
	s.Switches = listed(snap.switches, b.unknown.of(KindSwitch), (*compiledSwitch).status,
		func(name string) SwitchStatus { return SwitchStatus{Name: name, NoRules: true, State: On} })
	b.mu.Unlock()
	bounds := stats.Bounds()
	s.Guards = listed(snap.guards, b.unknown.of(KindBreaker), func(r *compiledGuard) GuardStatus { return r.status(m, bounds[:]) },
		func(name string) GuardStatus { return GuardStatus{Name: name, NoRules: true} })
	s.Limits = listed(snap.limits, b.unknown.of(KindLimit), func(r *compiledLimit) LimitStatus { return r.status(m.Now) },
		func(name string) LimitStatus {
			return LimitStatus{Name: name, NoRules: true, Rate: Rate{Unlimited: true}}
		})
	for _, p := range s.Pools {
		p.showInGuard(s.Guards)
	}
	requests, _ := b.requests.Calls()
	s.Requests = RequestStatus{outcomesOf(requests), b.requests.Fallbacks.Load(), recentOf(&b.requests, m)}
	return s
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
		b.webhook = WebhookStatus{clock.Wall(), sampleOf(err)}
	default:
		b.webhook.Error = sampleOf(err)
	}
}
