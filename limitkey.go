package fusebox

import (
	"context"
	"fmt"
	"math"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/problem"
)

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
