package fusebox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/stripe"
	"github.com/fusebox/fusebox/internal/words"
)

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
	// KeyOverrides are those for one key or replica. Overrides leaves them out. Beyond the
	// newest 1,000, they are only counted, in UnlistedOverrides; [Box.KeyOverrides] has them all.
	KeyOverrides      []Override          `json:"key_overrides,omitempty"`
	UnlistedOverrides []UnlistedOverrides `json:"unlisted_overrides,omitempty"`
	Pools             []PoolStatus        `json:"pools,omitempty"`
	// Incidents are those that are open on this instance, with its own counts. [Box.Incidents] has the whole record.
	Incidents []Incident `json:"incidents,omitempty"`
	// DroppedEvents counts events that a listener, the log or the journal was too slow or too broken to take.
	DroppedEvents int64 `json:"dropped_events"`
	// NoRulesCalls counts the calls that passed because the rules lacked their name.
	NoRulesCalls NoRulesCalls `json:"no_rules_calls,omitzero"`
	// Requests is zero unless an adapter calls [Box.CountRequest].
	Requests RequestStatus `json:"requests,omitzero"`
	Webhook  WebhookStatus `json:"webhook,omitzero"`
	// JWKS lists the key sets that cannot be read.
	JWKS   []JWKSStatus `json:"jwks,omitempty"`
	Tokens TokensStatus `json:"tokens,omitzero"`
}

// NoRulesCalls are calls to names that had no rule, since the Box began. The status lists the first 100 such names.
type NoRulesCalls struct {
	Guards   int64 `json:"guards"`
	Limits   int64 `json:"limits"`
	Switches int64 `json:"switches"`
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

// JWKSStatus describes a failure that [Box.NoteJWKS] was told of.
type JWKSStatus struct {
	// Section is "proxy" or "decide".
	Section string    `json:"section"`
	Since   time.Time `json:"since"`
	Error   string    `json:"error"`
}

// TokensStatus describes a failure that [Box.NoteTokens] was told of. It is zero while there is none.
type TokensStatus struct {
	Since time.Time `json:"since"`
	Error string    `json:"error"`
	// InForce counts the tokens from before that still work.
	InForce int `json:"in_force"`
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

// StoreStatus describes the [Store]. It is zero for a Box without one.
type StoreStatus struct {
	// Kind is "disk" or "redis".
	Kind string `json:"kind"`
	// State is [Up] or [Down].
	State State     `json:"state"`
	Since time.Time `json:"since"`
	Error string    `json:"error,omitempty"`
	// Instances counts those last seen in the fleet, this one included.
	Instances int `json:"instances"`
	// MixedRules is set while some of them run other rules, or have other Sections.
	MixedRules bool `json:"mixed_rules,omitempty"`
	// Sections is a hash of what was given to [Box.NoteSection], such as the proxy's routes.
	Sections string `json:"sections,omitempty"`
	// SharedName is set while another of them has this one's name.
	SharedName bool `json:"shared_name,omitempty"`
}

// GuardStatus describes one [Guard].
type GuardStatus struct {
	Name string `json:"name"`
	// NoRules marks a name that code uses and the rules lack. Only NoRulesCalls is counted for it.
	NoRules      bool  `json:"no_rules,omitempty"`
	NoRulesCalls int64 `json:"no_rules_calls,omitempty"`
	// Upstream marks an upstream that has no guard. Its calls are counted, and no rule applies.
	Upstream bool `json:"upstream,omitempty"`
	// Breaker and Bulkhead are zero for a guard without one.
	Breaker  BreakerStatus  `json:"breaker,omitzero"`
	Bulkhead BulkheadStatus `json:"bulkhead,omitzero"`
	// WaitingRoom is zero for a guard without one.
	WaitingRoom WaitingRoomStatus `json:"waiting_room,omitzero"`
	InFlight    int64             `json:"in_flight"`
	Outcomes    Outcomes          `json:"outcomes"`
	// LimitedBy splits Outcomes.Limited by the limit that rejected the call.
	LimitedBy map[string]int64 `json:"limited_by,omitempty"`
	Retries   int64            `json:"retries"`
	Hedges    int64            `json:"hedges,omitempty"`
	// Baggage is zero for a guard without InheritFrom.
	Baggage BaggageStatus `json:"baggage,omitzero"`
	// Fallbacks counts calls that a fallback served. Each also has its outcome.
	Fallbacks int64   `json:"fallbacks"`
	Latency   Latency `json:"latency,omitzero"`
	// BreakerBy is the label whose values each have a breaker, if any.
	BreakerBy string `json:"breaker_by,omitempty"`
	// BreakerKeys counts the keys that have a breaker, and OpenKeyCount those that are
	// not closed. OpenKeys lists the 20 that have been so for longest.
	BreakerKeys  int                `json:"breaker_keys,omitempty"`
	OpenKeyCount int                `json:"open_key_count,omitempty"`
	OpenKeys     []KeyBreakerStatus `json:"open_keys,omitempty"`
	// Culprits are the clients and paths for which alone the breaker has opened: see [Source]. It lists 20 at most.
	// Each one's Key describes its calls, as in "GET /orders/*/pdf from 10.0.0.7".
	Culprits []KeyBreakerStatus `json:"culprits,omitempty"`
	// UnmatchedChargeOn names its limits whose ChargeOn lists statuses, once a call has succeeded without giving one.
	// Such calls all keep their charge.
	UnmatchedChargeOn []string `json:"unmatched_charge_on,omitempty"`
	// MostShed counts the values of the bulkhead's label that were shed most in the last 5 minutes, and
	// MostLimited those that were most often over its MaxPerKey. Each lists 10 at most. The empty key stands
	// for calls without the label.
	MostShed    []KeyCount  `json:"most_shed,omitempty"`
	MostLimited []KeyCount  `json:"most_limited,omitempty"`
	Recent      RecentCalls `json:"recent,omitzero"`
}

// BreakerStatus describes a guard's breaker.
type BreakerStatus struct {
	// State is [Closed], [Open] or [HalfOpen].
	State State     `json:"state"`
	Since time.Time `json:"since"`
	// Until is when an open breaker lets a trial through, or its override ends.
	Until time.Time `json:"until,omitzero"`
	// Cause says why it entered this state, and Error is a sample from that time.
	Cause      string `json:"cause,omitempty"`
	Error      string `json:"error,omitempty"`
	Overridden bool   `json:"overridden,omitempty"`
	DryRun     bool   `json:"dry_run,omitempty"`
	// OpenSince is when it last left Closed, through any number of failed trials, and
	// OpenCause says why. LastError is the latest failure. All are zero while it is closed.
	OpenSince    time.Time `json:"open_since,omitzero"`
	OpenCause    string    `json:"open_cause,omitempty"`
	FailedTrials int       `json:"failed_trials,omitempty"`
	LastError    string    `json:"last_error,omitempty"`
	// RampShare is the share of calls that it admits while it ramps up, and otherwise zero.
	RampShare Ratio `json:"ramp_share,omitempty"`
	// Calls, Failures and Slow are what the window holds now.
	Calls    int64 `json:"calls"`
	Failures int64 `json:"failures"`
	Slow     int64 `json:"slow"`
	// WouldRefuse counts the calls that only a dry run let through.
	WouldRefuse int64 `json:"would_refuse,omitempty"`
}

// A KeyBreakerStatus describes the breaker of one key, or of its fingerprint if it may be a secret.
type KeyBreakerStatus struct {
	Key     string        `json:"key"`
	Breaker BreakerStatus `json:"breaker"`
}

// BulkheadStatus describes a guard's bulkhead.
type BulkheadStatus struct {
	// Max is the capacity in force. If Auto is set it moves, and is 0 while there is none.
	Max  int  `json:"max"`
	Auto bool `json:"auto,omitempty"`
	// State is [Unlimited], [Testing] or [Limiting] if Auto is set. Evidence says what led to it, in plain words.
	State    State  `json:"state,omitempty"`
	Evidence string `json:"evidence,omitempty"`
	InUse    int    `json:"in_use"`
	Queued   int    `json:"queued"`
	// Shedding is set while it is rejecting calls.
	Shedding bool `json:"shedding"`
	// By is the label whose values share the slots, and Keys counts the values with calls running or waiting.
	By   string `json:"by,omitempty"`
	Keys int    `json:"keys,omitempty"`
	// PerKeyScope is where MaxPerKey counts: without Redis, in the instance.
	MaxPerKey   int   `json:"max_per_key,omitempty"`
	PerKeyScope Scope `json:"per_key_scope,omitempty"`
}

// String describes a bulkhead's slots, as in "8 of 10 in use". It is empty if there is no bulkhead.
func (b BulkheadStatus) String() string {
	if b == (BulkheadStatus{}) {
		return ""
	}
	use := fmt.Sprint(b.InUse, words.When(b.Max > 0, fmt.Sprint(" of ", b.Max)), " in use")
	use += words.When(b.Queued > 0, fmt.Sprint(", ", b.Queued, " queued"))
	return use + words.When(b.Auto, ", auto") + words.When(b.State != "", " ("+string(b.State)+")")
}

// PoolStatus describes one [Pool].
type PoolStatus struct {
	Name  string `json:"name"`
	Guard string `json:"guard,omitempty"`
	// Replicas are in order of address.
	Replicas []ReplicaStatus `json:"replicas"`
	// Culprits are as in [GuardStatus], at any of the replicas.
	Culprits []KeyBreakerStatus `json:"culprits,omitempty"`
}

// ReplicaStatus describes one replica of a [Pool]. Its counts are of attempts, since it joined.
type ReplicaStatus struct {
	Address  string        `json:"address"`
	Breaker  BreakerStatus `json:"breaker"`
	InFlight int64         `json:"in_flight"`
	Attempts int64         `json:"attempts"`
	Failures int64         `json:"failures"`
	// Latency is the geometric mean of its last 30 or so attempts, apart from failures; 0 without any.
	Latency time.Duration `json:"latency_ns,omitempty"`
	// Slow is set while it gets fewer calls, since it takes at least twice as long as the others, and 5 ms longer.
	Slow bool `json:"slow,omitempty"`
}

// LimitStatus describes one limit.
type LimitStatus struct {
	Name string `json:"name"`
	// NoRules marks a name that code uses and the rules lack. Only NoRulesCalls is counted for it.
	NoRules      bool  `json:"no_rules,omitempty"`
	NoRulesCalls int64 `json:"no_rules_calls,omitempty"`
	// Rate is the rate in force.
	Rate       Rate      `json:"rate"`
	Overridden bool      `json:"overridden,omitempty"`
	Algorithm  Algorithm `json:"algorithm,omitempty"`
	By         string    `json:"by,omitempty"`
	// Scope is where it counts: a fleet limit without Redis counts in the instance.
	Scope  Scope `json:"scope,omitempty"`
	DryRun bool  `json:"dry_run,omitempty"`
	// Admitted and Refused count this instance's calls. In a dry run, Refused
	// counts those that would have been.
	Admitted int64 `json:"admitted"`
	Refused  int64 `json:"refused"`
	// Unsettled counts the successes that had not told their cost when they ended, under [Limit.Settle].
	Unsettled int64 `json:"unsettled,omitempty"`
	// Keys counts the keys in this instance's memory.
	Keys int `json:"keys"`
	// MostRefused counts the keys that were rejected most in the last 5 minutes. In a flood a count may fall short.
	// The empty key stands for the calls that lacked the limit's label.
	MostRefused []KeyCount `json:"most_refused,omitempty"`
	// Recent describes its latest rejections.
	Recent RecentRejections `json:"recent,omitzero"`
	// Spent is the share of the quota that is in use, for a limit without By.
	// For a fleet limit, it is from Redis's last reply.
	Spent Ratio `json:"spent,omitempty"`
	// The rest repeat the rule: TierBy and Tiers are its [Tiers].
	Zone     string          `json:"zone,omitempty"`
	TierBy   string          `json:"tier_by,omitempty"`
	Tiers    map[string]Rate `json:"tiers,omitempty"`
	Cost     int64           `json:"cost,omitempty"`
	Settle   string          `json:"settle,omitempty"`
	ShowKeys bool            `json:"show_keys,omitempty"`
	ChargeOn []string        `json:"charge_on,omitempty"`
	// Prefetch is set if the rule has it, and the limit counts in Redis.
	Prefetch bool    `json:"prefetch,omitempty"`
	NotifyAt []Ratio `json:"notify_at,omitempty"`
	// KeptIn is empty for a limit with no period of 15 minutes or more. KeepError
	// is set while the state folder fails, so that a restart would lose counts.
	KeptIn    KeptIn `json:"kept_in,omitempty"`
	KeepError string `json:"keep_error,omitempty"`
	// UsageBy is "day" or "month" if [Limiter.Usage] can list the limit's keys.
	UsageBy string `json:"usage_by,omitempty"`
}

// RecentCalls describes the calls of about the last 10 seconds. If those are
// fewer than three, it reaches back for that many, by five minutes at most.
type RecentCalls struct {
	// The calls counted here ended between From and Until.
	From      time.Time `json:"from,omitzero"`
	Until     time.Time `json:"until,omitzero"`
	Outcomes  Outcomes  `json:"outcomes,omitzero"`
	Fallbacks int64     `json:"fallbacks,omitempty"`
	// LastError is that of the latest attempt that failed, at LastFailure.
	LastError   string    `json:"last_error,omitempty"`
	LastFailure time.Time `json:"last_failure,omitzero"`
	// Waiting counts the calls that are overdue and still in flight. The first of them began at HangSince.
	Waiting   int64     `json:"waiting,omitempty"`
	HangSince time.Time `json:"hang_since,omitzero"`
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
	// NoRules marks a name that code uses and the rules lack. It is on, and NoRulesCalls counts its uses.
	NoRules      bool  `json:"no_rules,omitempty"`
	NoRulesCalls int64 `json:"no_rules_calls,omitempty"`
	// State is [On] or [Off].
	State      State     `json:"state"`
	Since      time.Time `json:"since,omitzero"`
	Cause      string    `json:"cause,omitempty"`
	Overridden bool      `json:"overridden,omitempty"`
	// Until is when it is next planned to flip, if that is known. The end of its override need not flip it.
	Until time.Time `json:"until,omitzero"`
}

// Status returns a snapshot. Reading it changes nothing.
func (b *Box) Status() Status {
	b.now() // ends what is overdue, such as an override that has run out
	incidents := incidentsOf(b.incidents.Summaries())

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
		Tokens:        b.tokens,
		JWKS:          slices.Clone(b.jwks),
		Incidents:     incidents,
	}
	bare := b.upstreams.bare
	b.overrides.describe(&s)
	b.mu.Unlock()

	// Guards and limits may be many, and have locks of their own.
	s.Guards = b.guardStatuses(snap, bare, m)
	s.Limits = b.limitStatuses(snap, m)
	for _, p := range s.Pools {
		p.showInGuard(s.Guards)
	}
	s.NoRulesCalls = NoRulesCalls{
		Guards:   b.unknown.Of(KindBreaker).Total,
		Limits:   b.unknown.Of(KindLimit).Total,
		Switches: b.unknown.Of(KindSwitch).Total,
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
	unknown := b.unknown.Of(KindSwitch)
	noRules := func(name string) SwitchStatus {
		return SwitchStatus{Name: name, NoRules: true, NoRulesCalls: unknown.ByName[name], State: On}
	}
	return listed(snap.switches, unknown.Names(), (*compiledSwitch).status, noRules)
}

func (b *Box) guardStatuses(snap *snapshot, bare map[string]*compiledGuard, m clock.Moment) []GuardStatus {
	bounds := stats.Bounds()
	describe := func(r *compiledGuard) GuardStatus { return r.status(m, bounds[:]) }
	unknown := b.unknown.Of(KindBreaker)
	noRules := func(name string) GuardStatus {
		if r := bare[name]; r != nil {
			return describe(r)
		}
		return GuardStatus{Name: name, NoRules: true, NoRulesCalls: unknown.ByName[name]}
	}
	return listed(snap.guards, slices.AppendSeq(unknown.Names(), maps.Keys(bare)), describe, noRules)
}

func (b *Box) limitStatuses(snap *snapshot, m clock.Moment) []LimitStatus {
	describe := func(r *compiledLimit) LimitStatus { return r.status(m) }
	unknown := b.unknown.Of(KindLimit)
	noRules := func(name string) LimitStatus {
		return LimitStatus{Name: name, NoRules: true, NoRulesCalls: unknown.ByName[name], Rate: Rate{Unlimited: true}}
	}
	return listed(snap.limits, unknown.Names(), describe, noRules)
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

// NoteJWKS is for code that verifies JWTs. It puts the error of the latest
// reading of a section's key set in [Status.JWKS] or, with nil, clears it.
func (b *Box) NoteJWKS(section string, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	isOwn := func(s JWKSStatus) bool { return s.Section == section }
	switch i := slices.IndexFunc(b.jwks, isOwn); {
	case err == nil:
		b.jwks = slices.DeleteFunc(b.jwks, isOwn)
	case i < 0:
		b.jwks = append(b.jwks, JWKSStatus{Section: section, Since: clock.Wall(), Error: sampleOf(err)})
	default:
		b.jwks[i].Error = sampleOf(err)
	}
}

// NoteTokens is for code that reads the panel's tokens from a file. It puts the error
// of the latest reading in [Status.Tokens] or, with nil, clears it.
func (b *Box) NoteTokens(inForce int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err == nil {
		b.tokens = TokensStatus{}
		return
	}
	b.tokens = TokensStatus{Since: cmp.Or(b.tokens.Since, clock.Wall()), Error: sampleOf(err), InForce: inForce}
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

func (r *compiledGuard) status(m clock.Moment, bounds []time.Duration) GuardStatus {
	n, inFlight := r.stats.Calls()
	s := GuardStatus{
		Name: r.ref.name, Upstream: r.bare, Breaker: r.breakerStatus(m), InFlight: inFlight,
		Baggage: BaggageStatus{Inherited: r.stats.Inherited.Load(), Untrusted: r.stats.Untrusted.Load()},
		Retries: r.stats.Retries.Load(), Hedges: r.stats.Hedges.Load(), Fallbacks: r.stats.Fallbacks.Load(),
		Outcomes: outcomesOf(n), Latency: Latency{Bounds: bounds, Counts: make([]int64, len(bounds)+1)},
	}
	if inFlight > 0 || n != (stats.Counts{}) { // else there is nothing to read
		s.Latency.fill(&r.stats.Latency)
		s.Recent = recentOf(&r.stats, m)
	}
	if inFlight > 0 {
		s.Recent.noteHang(r.meter.Hang(), m)
	}
	if len(r.limitedBy) > 0 {
		s.LimitedBy = make(map[string]int64, len(r.limitedBy))
		for name, n := range r.limitedBy {
			s.LimitedBy[name] = n.Load()
		}
	}
	r.describeBulkhead(&s, m.Now)
	s.WaitingRoom = r.waitingRoomStatus(m)
	s.BreakerBy = r.breakerBy
	r.describeBreakerKeys(&s, m)
	s.Culprits = r.culprits(m)
	s.UnmatchedChargeOn = r.unmatchedChargeOn()
	return s
}

func outcomesOf(n stats.Counts) Outcomes {
	return Outcomes{
		Success:  n[stats.Succeeded],
		Failure:  n[stats.Failed],
		Timeout:  n[stats.TimedOut],
		Neutral:  n[stats.Neutral] + n[stats.Cancelled],
		Limited:  n[stats.Limited],
		Open:     n[stats.Open],
		Full:     n[stats.Full],
		Degraded: n[stats.Degraded],
		Checked:  n[stats.Checked],
	}
}

func (l *Latency) fill(h *stats.Histogram) {
	l.Seconds = h.Seconds()
	h.Each(func(bucket int, about time.Duration, count int64) {
		l.Counts[bucket] += count
		l.Fine = append(l.Fine, LatencyCount{about, count})
	})
}

func recentOf(c *stats.Counters, m clock.Moment) RecentCalls {
	wall := func(t int64) time.Time {
		if t == 0 {
			return time.Time{}
		}
		return m.ToWall(t)
	}
	r := c.Recent(m.Now)
	return RecentCalls{
		From: wall(r.From), Until: wall(r.Until), Outcomes: outcomesOf(r.Calls), Fallbacks: r.Fallbacks,
		LastError: sampleOf(r.LastError), LastFailure: wall(r.LastFailure),
	}
}

func (r *RecentCalls) noteHang(hang incident.Hang, m clock.Moment) {
	if hang.Waiting > 0 {
		r.Waiting = hang.Waiting
		r.HangSince = m.ToWall(hang.Since)
	}
}

// listed describes the rules and the unknown names together, in order of name.
func listed[R, S any](rules map[string]*R, unknown []string, describe func(*R) S, noRules func(string) S) []S {
	names := slices.AppendSeq(unknown, maps.Keys(rules))
	slices.Sort(names)
	list := make([]S, 0, len(names))
	for _, name := range slices.Compact(names) {
		if r := rules[name]; r != nil {
			list = append(list, describe(r))
		} else {
			list = append(list, noRules(name))
		}
	}
	return list
}
