package fusebox

import "time"

// A Status is a snapshot of a [Box]. Its lists are sorted by name, and its
// counters run from when the rule first appeared.
type Status struct {
	Time      time.Time      `json:"time"`
	Instance  string         `json:"instance"`
	Rules     RulesStatus    `json:"rules"`
	Store     StoreStatus    `json:"store,omitzero"`
	Guards    []GuardStatus  `json:"guards"`
	Limits    []LimitStatus  `json:"limits"`
	Switches  []SwitchStatus `json:"switches"`
	Overrides []Override     `json:"overrides"`
	// KeyOverrides are those for one key or replica. Overrides leaves them out.
	KeyOverrides []Override   `json:"key_overrides,omitempty"`
	Pools        []PoolStatus `json:"pools,omitempty"`
	// DroppedEvents counts events that a listener, the log or the journal was too slow or too broken to take.
	DroppedEvents int64 `json:"dropped_events"`
	// Requests is zero unless an adapter calls [Box.CountRequest].
	Requests RequestStatus `json:"requests,omitzero"`
	Webhook  WebhookStatus `json:"webhook,omitzero"`
}

// RequestStatus counts each request once, however many guards it passed.
type RequestStatus struct {
	Outcomes  Outcomes    `json:"outcomes"`
	Fallbacks int64       `json:"fallbacks"`
	Recent    RecentCalls `json:"recent,omitzero"`
}

// WebhookStatus describes a failure that [Box.NoteWebhook] was told of. It is zero while there is none.
type WebhookStatus struct {
	Since time.Time `json:"since"`
	Error string    `json:"error"`
}

// RulesStatus describes the rules in force.
type RulesStatus struct {
	// Version is a hash of the rules, the same on every instance that has the same rules.
	Version string    `json:"version"`
	Since   time.Time `json:"since"`
	// Error says why the latest reload was refused. It is empty once one succeeds.
	Error          string `json:"error,omitempty"`
	Reloads        int64  `json:"reloads"`
	RefusedReloads int64  `json:"refused_reloads"`
}

// GuardStatus describes one [Guard].
type GuardStatus struct {
	Name string `json:"name"`
	// NoRules marks a name that code uses and the rules lack. Nothing is counted for it.
	NoRules bool `json:"no_rules,omitempty"`
	// Breaker and Bulkhead are zero for a guard without one.
	Breaker  BreakerStatus  `json:"breaker,omitzero"`
	Bulkhead BulkheadStatus `json:"bulkhead,omitzero"`
	InFlight int64          `json:"in_flight"`
	Outcomes Outcomes       `json:"outcomes"`
	// LimitedBy splits Outcomes.Limited by the limit that rejected the call.
	LimitedBy map[string]int64 `json:"limited_by,omitempty"`
	Retries   int64            `json:"retries"`
	Hedges    int64            `json:"hedges,omitempty"`
	// Fallbacks counts calls that a fallback served. Each also has its outcome.
	Fallbacks int64   `json:"fallbacks"`
	Latency   Latency `json:"latency,omitzero"`
	// BreakerKeys counts the keys that have a breaker, and OpenKeyCount those that are
	// not closed. OpenKeys lists the 20 that have been so for longest.
	BreakerKeys  int                `json:"breaker_keys,omitempty"`
	OpenKeyCount int                `json:"open_key_count,omitempty"`
	OpenKeys     []KeyBreakerStatus `json:"open_keys,omitempty"`
	// MostShed estimates which values of the bulkhead's label were shed most in the last minutes, and
	// MostLimited which were most often over its MaxPerKey. Each lists 10 at most. The empty key stands
	// for calls without the label.
	MostShed    []KeyCount  `json:"most_shed,omitempty"`
	MostLimited []KeyCount  `json:"most_limited,omitempty"`
	Recent      RecentCalls `json:"recent,omitzero"`
}

// RecentCalls describes the calls of about the last 10 seconds. If those are
// fewer than three, it reaches back for that many, by five minutes at most.
type RecentCalls struct {
	// The calls counted here ended between From and Until.
	From      time.Time `json:"from,omitzero"`
	Until     time.Time `json:"until,omitzero"`
	Outcomes  Outcomes  `json:"outcomes,omitzero"`
	Fallbacks int64     `json:"fallbacks,omitempty"`
	// FailingSince is set while 5% or more of the calls that run fail, unless that is one failure among successes.
	FailingSince time.Time `json:"failing_since,omitzero"`
	// LimitedSince and SheddingSince are set while calls are rejected as limited, and as full.
	LimitedSince  time.Time `json:"limited_since,omitzero"`
	SheddingSince time.Time `json:"shedding_since,omitzero"`
	// LastError is that of the latest attempt that failed, at LastFailure.
	LastError   string    `json:"last_error,omitempty"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	// HangSince is set while calls hang. Waiting counts those that are overdue and still in flight, and
	// Abandoned those whose callers gave up. No call returns, unless PartialHang is set.
	HangSince   time.Time `json:"hang_since,omitzero"`
	Waiting     int64     `json:"waiting,omitempty"`
	Abandoned   int64     `json:"abandoned,omitempty"`
	PartialHang bool      `json:"partial_hang,omitempty"`
}

// RecentRejections describes a limit's last 10 seconds or so, if it rejected
// calls in them or, in a dry run, would have.
type RecentRejections struct {
	// Since is when the rejections began. The counts run from From.
	Since    time.Time `json:"since"`
	From     time.Time `json:"from"`
	Admitted int64     `json:"admitted"`
	Refused  int64     `json:"refused"`
	// Key was rejected most, about KeyRefused times. It is a fingerprint if it may be a secret.
	Key        string `json:"key,omitempty"`
	KeyRefused int64  `json:"key_refused"`
	// Cause says why, such as "over the rate of 5/s".
	Cause string `json:"cause"`
}

// Outcomes counts a guard's calls. Each ends in exactly one.
type Outcomes struct {
	Success int64 `json:"success"`
	Failure int64 `json:"failure"`
	Timeout int64 `json:"timeout"`
	// Neutral calls say nothing of the dependency: the caller cancelled, an
	// inner guard rejected the call, or the error was marked [Neutral].
	Neutral  int64 `json:"neutral"`
	Limited  int64 `json:"limited"`
	Open     int64 `json:"open"`
	Full     int64 `json:"full"`
	Degraded int64 `json:"degraded"`
	// Checked calls were admitted for a caller, such as a gateway, that never tells the outcome.
	Checked int64 `json:"checked,omitempty"`
}

// Latency is a histogram of how long a guard's attempts took. While one core
// makes over 100,000 calls a second through a guard, one in 16 is timed and counts for 16.
type Latency struct {
	// Counts[i] is the attempts that took longer than Bounds[i-1] and at most
	// Bounds[i]. Its extra last element is those beyond every bound.
	Bounds []time.Duration `json:"bounds_ns"`
	Counts []int64         `json:"counts"`
	// Seconds is the sum of all attempts.
	Seconds float64 `json:"seconds"`
	// Fine counts the same attempts in narrower buckets, for quantiles.
	// It lists those that are not empty, in order.
	Fine []LatencyCount `json:"-"`
}

// A LatencyCount is a number of attempts that took About as long: within 10%, from 100 µs to three minutes.
type LatencyCount struct {
	About time.Duration
	Count int64
}

// A KeyCount is a key, or its fingerprint if it may be a secret, and a number of calls.
type KeyCount struct {
	Key   string `json:"key"`
	Count int64  `json:"count"`
}

// SwitchStatus describes one [Switch].
type SwitchStatus struct {
	Name string `json:"name"`
	// NoRules marks a name that code uses and the rules lack. It is on.
	NoRules bool `json:"no_rules,omitempty"`
	// State is [On] or [Off].
	State      State     `json:"state"`
	Since      time.Time `json:"since,omitzero"`
	Cause      string    `json:"cause,omitempty"`
	Overridden bool      `json:"overridden,omitempty"`
	// Until is when it is next planned to flip, if that is known. The end of its override need not flip it.
	Until time.Time `json:"until,omitzero"`
}
