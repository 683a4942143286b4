package recorder

import (
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/store"
)

// A Box is what a recorder needs of the Box that it serves.
type Box struct {
	Clock    *clock.Clock
	Instance string
	// Host is set if Instance was made from it, and so changes with each restart.
	Host string
	// Store may be nil.
	Store store.Store
	// FormatRate spells a rate as the rules file does.
	FormatRate func(admission.Rate) string
	// Scene is called once for each look.
	Scene func(clock.Moment) Scene
}

// A Scene is the Box's rules and their state, at one moment.
type Scene interface {
	// Guard and Limit return nil for a name that has no rule.
	Guard(name string) Guard
	Limit(name string) *admission.Limit
	// Breaker returns the guard's breaker. It counts as open if every replica is.
	Breaker(name string, g Guard) Breaker
	// Replicas returns those of a guard's pools.
	Replicas(guard string) []*pool.Replica
	// Replica returns nil for one that is gone.
	Replica(guard, address string) (*pool.Replica, Breaker)
	// Upstreams returns the guards that a route's guard leads to, or nil.
	Upstreams(route string) []string
	// OffBecause lists, for each switch that load has turned off, the guards that may have done it.
	OffBecause() map[string][]string
	Store() Store
}

// A scene has the moment too.
type scene struct {
	Scene
	clock.Moment
}

// A Guard is one version of a guard's rules, with the state that all versions share.
type Guard interface {
	Meter() *incident.Meter
	Totals(now int64) incident.Totals
	Traits() Traits
	Bulkhead(now int64) Bulkhead
	// Line describes the visitors in its waiting room. It is empty if there are none.
	Line(clock.Moment) string
	// LastFailure returns the error of the latest attempt that failed, and when that was.
	LastFailure() (at int64, err error)
	// ShownLabel returns a label's value as it may be shown.
	ShownLabel(label, value string) string
}

// Traits are what a guard's rules and overrides mean for its incidents.
type Traits struct {
	// Upstream is set if it stands in for an upstream that has no guard.
	Upstream bool
	// Keyed is set if its calls have labels.
	Keyed  bool
	Switch string
	// HeldOpenUntil and DrillUntil are when such an override last acted on calls. They lie ahead while one is in force.
	HeldOpenUntil, DrillUntil int64
	// ExpectsFailures is set if they are wrong passwords and the like.
	ExpectsFailures bool
}

// A Breaker describes that of a guard or a replica. It is zero if there is none, or in a dry run.
type Breaker struct {
	// OpenSince is zero while it is closed, and ClosedAt while it is not. Both ignore trials.
	OpenSince, ClosedAt int64
	Overridden          bool
	// Probed is set if a health check runs while it is open, and so finds that it should be.
	Probed bool
	// Cause says why it opened, and Error is its latest failure.
	Cause, Error string
	FailedTrials int
	RampShare    float64
}

// A Bulkhead describes that of a guard.
type Bulkhead struct {
	// Use is as in "8 of 10 in use". Evidence says why a limit was found for it.
	Use, Evidence string
	// Full is set if it has no free slot, or is rejecting calls.
	Full bool
	// MostShed and MostLimited name a caller each, or are empty.
	MostShed, MostLimited string
}

// A Store describes the Box's store. DownSince is zero while it works.
type Store struct {
	Kind, Error string
	DownSince   int64
}
