// Package admission decides whether a call fits its rate limits, and charges all of them or none.
//
// [Reserve] is the one way through; [Limit.Try] is a fast path in front of it. Neither waits.
package admission

import (
	"cmp"
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/stripe"
	"github.com/fusebox/fusebox/internal/engine/usage"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
)

// A Rule is a limit of the rules file, valid and with its defaults filled in.
type Rule struct {
	Name                                    string
	Rate                                    Rate
	Algorithm, By, MissingKey, OnStoreError string
	Burst                                   int64
	WarmUp, MaxWait                         time.Duration
	Overrides                               map[string]Rate
	MaxKeys                                 int
	DryRun, Prefetch, ShowKeys              bool
	Zone                                    *time.Location // nil for UTC
	TierBy                                  string
	Tiers                                   map[string]Rate
	Cost                                    int64
	Settle                                  string
	ChargeOn                                []string
	NotifyAt                                []float64
	// Keeper stores the limit's usage and its long-period counts, if it is not nil.
	Keeper *Keeper
	// Fleet counts the limit's calls, if it is not nil.
	Fleet *Fleet
	// Fingerprinted says that requests carry a secret key's fingerprint in its place, as access logs do.
	Fingerprinted bool
	// KeepsDebt is [limit.Rule.KeepsDebt], for a limit whose rate is set by its own callers, maybe often.
	// Its keys follow each change at once. It is never stored.
	KeepsDebt bool
}

// A State is what a limit keeps through reloads.
type State struct {
	// Meter is told of rejections. OnWake, if it is set, is called when one has woken it.
	Meter          incident.Meter
	OnWake         func()
	admittedAtWake atomic.Int64

	table             *limit.Table
	mostRefused       limit.Top
	admitted, refused stripe.Counter // the calls that the table did not decide
	unsettled         atomic.Int64   // successes that did not tell their cost
	recent            stats.Rejections[cause]
	repeats           repeats
	// spentShare is the bits of the share of a fleet limit's shared quota that Redis last said was spent, until refilledAt.
	spentShare       atomic.Uint64
	refilledAt       atomic.Int64
	floods           slots[flood]
	prefetchers      slots[prefetcher]
	latest           *rates // those of the Limit that was compiled last
	log              *slog.Logger
	accounts         map[*Keeper]*account
	tracking         *account // the one for which the table lists its changes
	sweepEvery       atomic.Int64
	sweepSet, warned atomic.Bool
}

// NewState returns the state of a limit that no call has met. Until ctx ends, a timer frees
// the memory of idle keys while there are any. With a nil clock, as in a replay, there is no timer.
func NewState(ctx context.Context, clock *clock.Clock, log *slog.Logger) *State {
	s := &State{log: log}
	s.table = limit.NewTable(1, func() { s.planSweep(ctx, clock) })
	return s
}

func (s *State) planSweep(ctx context.Context, clock *clock.Clock) {
	if clock == nil || s.sweepSet.Swap(true) {
		return
	}
	time.AfterFunc(time.Duration(s.sweepEvery.Load()), func() {
		s.sweepSet.Store(false)
		if s.table.Sweep(clock.Now()) > 0 && ctx.Err() == nil {
			s.planSweep(ctx, clock)
		}
	})
}

// A Limit is a compiled [Rule]. It is safe for concurrent use, but calls of
// Compile, Override and HoldKey for one State must not overlap.
type Limit struct {
	Rule
	*State
	rates        atomic.Pointer[rates]
	byIP, secret bool
	parts        []string // the labels of a compound key
	alone        []*Limit // just this one
	// account is nil unless something is stored, and calendar unless usage is recorded.
	account  *account
	calendar *usage.Calendar
	tracked  bool // the table lists its changes
}

// Overrides are the rates that an operator holds a limit at.
type Overrides struct {
	// Whole replaces the rule's rate, unless it is zero. Keys and tiers with a rate of their own keep it.
	Whole Override
	// Keys come before every other rate. They are spelt as by [Limit.OverrideKey].
	Keys map[string]Override
}

// An Override is a rate, and when it will end.
type Override struct {
	Rate  Rate
	Until int64
	held  bool // it is an operator's, and not one of the rule's own rates for a key
}

// Compile puts a rule in force as of now.
func Compile(rule Rule, override Overrides, state *State, now int64) *Limit {
	l := &Limit{Rule: rule, State: state, byIP: rule.By == "ip", secret: fingerprint.Secret(rule.By)}
	l.alone = []*Limit{l}
	if parts := label.Split(rule.By); len(parts) > 1 {
		l.parts = parts
	}
	state.table.SetMaxKeys(rule.MaxKeys, now)
	before := cmp.Or(l.latest, new(rates))
	next := l.firstRates(override, before, now)
	l.publish(next)
	if rule.KeepsDebt && before.spec != nil && next.spec != nil {
		state.table.Move(before.spec, next.spec, now)
	}
	l.openAccount()
	return l
}

// Plain reports whether a call's one label and its own cost are all that [Limit.Try] needs to know of it.
func (l *Limit) Plain() bool { return l.parts == nil && l.TierBy == "" && l.Cost == 0 && !l.settles() }
