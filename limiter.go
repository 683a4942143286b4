package fusebox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/problem"
)

// A Limiter counts calls against one [Limit]. It always counts by the key that
// it is given, whatever the limit's By says; the empty key is the shared
// counter. Tiers, Settle and ChargeOn need a [Guard]. A Limiter is a small value that is
// safe to copy and share, and it follows reloads. The zero Limiter lets everything through.
type Limiter struct{ handle handle[compiledLimit] }

// A Decision is whether a limit admits a call, and what is left of the caller's quota.
type Decision struct {
	Allowed bool
	// Limit names the limit, and Rate is its rate for this key.
	Limit string
	Rate  Rate
	// Remaining is the permits that are left now.
	Remaining int64
	// RetryAfter is how long a rejected caller must wait to be admitted, if it meets no competition.
	RetryAfter time.Duration
	// Reset is how long it takes until every permit is back.
	Reset time.Duration
	// Spent is the permits in use, debt included. Only [Limiter.Peek] sets it.
	Spent int64
	// Tier is the tier of the key's latest call, if Rate comes from one. Only [Limiter.Peek] sets it.
	Tier string
}

// NewLimiter returns a limiter that stands alone, with nothing to close. Stores need a [Box].
func NewLimiter(l Limit, opts *Options) (Limiter, error) {
	const name = "limit"
	box, err := newAlone(Rules{Limits: map[string]Limit{name: l}}, opts)
	if err != nil {
		return Limiter{}, err
	}
	return box.Limiter(name), nil
}

// Allow takes one permit if there is one. It never queues.
func (l Limiter) Allow(key string) bool {
	r, now := l.handle.ruleNow()
	if r == nil {
		l.handle.countIfUnknown()
		return true
	}
	return r.Allow(key, now)
}

// Take takes cost permits if they are all there. It never queues. The error is
// [ErrCost] for a cost that can never fit, or ctx's if it ends while Redis decides.
func (l Limiter) Take(ctx context.Context, key string, cost int) (Decision, error) {
	decision := Decision{Allowed: true, Rate: Rate{Unlimited: true}, Remaining: math.MaxInt64}
	r, now := l.handle.ruleNow()
	if r == nil {
		l.handle.countIfUnknown()
		return decision, nil
	}
	reservation, err := admission.Reserve(ctx, now, r.requestFor(key, cost, 0), admission.Options{})
	if reservation.Quota.Limit != nil {
		decision = decisionOf(reservation.Quota, reservation.OK)
	} else {
		decision.Limit = r.Name
		decision.Allowed = reservation.OK
	}
	if reservation.Hopeless != nil {
		err = limitRejection("", &reservation)
	}
	return decision, err
}

// Wait takes cost permits, and queues for them in order of arrival for as long
// as ctx allows. If ctx's deadline would pass first, it returns a [*Rejection]
// at once and takes nothing.
func (l Limiter) Wait(ctx context.Context, key string, cost int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r, now := l.handle.ruleNow()
	if r == nil {
		l.handle.countIfUnknown()
		return nil
	}
	timeLeft := deadline.TimeLeft(ctx, now, clock.Never)
	reservation, err := admission.Reserve(ctx, now, r.requestFor(key, cost, timeLeft), admission.Options{})
	if err != nil {
		return err
	}
	if !reservation.OK {
		return limitRejection("", &reservation)
	}
	_, err = awaitTurn(ctx, &l.handle.box.clock, &reservation)
	return err
}

// Reserve takes cost permits now, for the earliest turn that is free, and leaves the waiting to the caller.
// That must act after the reservation's Delay, or else cancel it. [Limiter.Wait] does all of this.
func (l Limiter) Reserve(key string, cost int) *Reservation {
	r, now := l.handle.ruleNow()
	if r == nil {
		l.handle.countIfUnknown()
		return &Reservation{ok: true}
	}
	// The only error is the context's.
	turn, _ := admission.Reserve(context.Background(), now, r.requestFor(key, cost, clock.Never), admission.Options{})
	reservation := &Reservation{ok: turn.OK}
	if turn.OK && turn.Wait > 0 {
		reservation.pending = &pendingTurn{clock: &l.handle.box.clock, turn: turn}
	}
	return reservation
}

// A Reservation is a turn that [Limiter.Reserve] has taken. It is safe for concurrent use.
type Reservation struct {
	ok      bool
	pending *pendingTurn // nil if the turn was due at once
}

type pendingTurn struct {
	clock     *clock.Clock
	turn      admission.Reservation
	cancelled atomic.Bool
}

// OK reports whether there is a turn. There is none if the cost can never fit, at a rate of zero, or if
// a fleet limit refuses calls while Redis is unavailable. A calendar window gives turns one period ahead at most.
func (r *Reservation) OK() bool { return r.ok }

// Delay returns how long from now the caller must wait: zero once its turn has come, and the longest duration unless OK.
func (r *Reservation) Delay() time.Duration {
	if !r.ok {
		return math.MaxInt64
	}
	p := r.pending
	if p == nil {
		return 0
	}
	return max(p.turn.Wait-time.Duration(p.clock.Now()-p.turn.At), 0)
}

// Cancel gives up a turn that has not come yet. Later reservations keep their turns, so
// a bucket has the permits back only if there are none, or once those are cancelled too.
func (r *Reservation) Cancel() {
	if p := r.pending; p != nil && r.Delay() > 0 && !p.cancelled.Swap(true) {
		p.turn.Cancel(p.clock.Now())
	}
}

// SetRate changes the rate of a limiter from [NewLimiter], from now on. The burst stays as it is, what each
// key has spent or reserved still counts, and turns that were given out do not move. It visits every key.
//
// It is an error for the limiter of a Box, whose rules [Box.Apply] and [Box.Override] change.
func (l Limiter) SetRate(rate Rate) error {
	b := l.handle.box
	if b == nil || !b.alone {
		return errors.New("fusebox: SetRate is for a limiter from NewLimiter: use Box.Apply or Box.Override")
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	name := l.handle.ref.name
	limit := b.snapshot.Load().rules.Limits[name]
	limit.Rate = rate
	next := Rules{Limits: map[string]Limit{name: limit}}
	if err := next.Validate(); err != nil {
		return err
	}
	b.install(next.withDefaults(), "") // with no event, since a client may adjust its rate at every response
	return nil
}

func (r *compiledLimit) requestFor(key string, cost int, maxWait time.Duration) []admission.Request {
	return []admission.Request{{Limit: r.Limit, Key: key, Cost: r.CostOf(int64(cost)), MaxWait: maxWait}}
}

// awaitTurn waits until a reservation is due, and returns the time. If ctx ends first, it returns the permits.
func awaitTurn(ctx context.Context, c *clock.Clock, r *admission.Reservation) (now int64, err error) {
	if r.Wait == 0 {
		return r.At, nil
	}
	err = clock.Sleep(ctx, r.Wait)
	now = c.Now()
	if err != nil {
		r.Cancel(now)
	}
	return now, err
}

func decisionOf(q admission.Quota, allowed bool) Decision {
	if q.Limit == nil {
		return Decision{}
	}
	return Decision{
		Allowed: allowed, Limit: q.Limit.Name, Rate: Rate(q.Rate),
		Remaining: q.Remaining, RetryAfter: q.RetryAfter, Reset: q.Reset,
	}
}

func limitRejection(guard string, r *admission.Reservation) *Rejection {
	quota := decisionOf(r.Quota, false)
	detail := r.Hopeless
	if r.Quota.Held {
		detail = admission.ErrHeld
	}
	return &Rejection{
		Reason: ErrLimited, Guard: guard, Rule: quota.Limit,
		RetryAfter: quota.RetryAfter, Quota: quota, detail: detail,
	}
}

// Peek says what a key has spent and has left, and charges nothing. Allowed is set if a permit
// is available. A key that may be a secret can be given as its fingerprint. It is an error if
// the rules lack the limit, or if the count is in Redis and that is unavailable.
func (l Limiter) Peek(ctx context.Context, key string) (Decision, error) {
	r, now := l.handle.ruleNow()
	counters, err := l.counters(r, key)
	if err != nil {
		return Decision{}, err
	}
	if len(counters) > 1 {
		return Decision{}, keyProblem("each client in a range has a count of its own: give one address")
	}
	u, err := counters[0].Usage(ctx, now)
	if err != nil {
		return Decision{}, fmt.Errorf("the count could not be read: %w", err)
	}
	d := decisionOf(u.Quota, !u.Refused)
	d.Spent = u.Spent
	d.Tier = u.Tier
	if d.Rate.Unlimited {
		d.Remaining = math.MaxInt64
	}
	return d, nil
}

// Reset forgets what a key has spent, and journals that. It takes a key as [Limiter.Peek] does or,
// with By "ip", a range of up to 256 clients. A limit with [ScopeInstance] is reset in this Box alone.
func (l Limiter) Reset(ctx context.Context, key string) error {
	r, _ := l.handle.ruleNow()
	counters, err := l.counters(r, key)
	if err != nil {
		return err
	}
	var by Override
	by.Author, by.Reason = admission.AuthorOf(ctx)
	var v validator
	v.authorAndReason(by)
	if err := v.Err(); err != nil {
		return err
	}
	for _, c := range counters {
		if err := c.Reset(ctx); err != nil {
			return fmt.Errorf("the count was not reset: %w", err)
		}
	}
	public, _ := r.OverrideKey(key) // counters has checked it
	by.Key = problem.Clip(public, maxReason)
	whose := by.forKey()
	if key == "" && r.By != "" {
		whose = " for the calls that have no " + r.By
	}
	cause := "count reset" + whose + by.attribution()
	l.handle.box.events.emit(Event{Kind: KindLimit, Name: r.Name, Key: by.Key, Cause: cause}, true)
	return nil
}

func (l Limiter) counters(r *compiledLimit, key string) ([]admission.Counter, error) {
	if r == nil {
		return nil, l.noRules()
	}
	counters, err := r.Counters(key)
	if err != nil {
		return nil, keyProblem(err.Error())
	}
	return counters, nil
}

// noRules is the error of a limiter whose name the rules lack. It suggests a name that they have, if it can.
func (l Limiter) noRules() error {
	var v validator
	if box := l.handle.box; box != nil {
		box.snapshot.Load().knows(&v, Override{Kind: KindLimit, Name: l.handle.ref.name})
	}
	if v.Err() == nil {
		v.Addf(nil, "the limiter has no rules")
	}
	return v.Err()
}

func keyProblem(message string) error {
	var v validator
	v.Addf(problem.Path{"key"}, "%s", message)
	return v.Err()
}
