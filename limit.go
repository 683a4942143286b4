package fusebox

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/recorder"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// A Limit bounds how often something happens.
type Limit struct {
	// Rate is required.
	Rate Rate `json:"rate"`
	// Algorithm is [TokenBucket] by default, or [FixedWindow] if any of the limit's rates is monthly.
	Algorithm Algorithm `json:"algorithm,omitempty"`
	// By names the label whose value is the key. With none, a guard's calls
	// share one counter. Values of the label "ip" are read as addresses. Several
	// labels, as in "user, route", make a compound key. It is written out as its parts
	// joined by commas, with % and , percent-encoded, and is missing if any part is.
	By string `json:"by,omitempty"`
	// Burst is the size of a token bucket, Rate.N by default.
	Burst int64 `json:"burst,omitempty"`
	// WarmUp makes a token bucket start at a third of its rate and reach it
	// over this time. Calls are then evenly spaced, so it takes no Burst.
	WarmUp time.Duration `json:"warm_up,omitempty"`
	// MaxWait is how long a guard queues a call before it rejects it: not at all
	// by default, or one period for a leaky bucket or with WarmUp.
	MaxWait *time.Duration `json:"max_wait,omitempty"`
	// Overrides give other rates to keys, fingerprints of keys or, with
	// By "ip", CIDR ranges. A Burst is scaled with the count, but never against the rate.
	Overrides map[string]Rate `json:"overrides,omitempty"`
	// MissingKey decides calls that lack the label, [MissingKeyShare] by default.
	MissingKey MissingKey `json:"missing_key,omitempty"`
	// Scope is [ScopeInstance] by default.
	Scope Scope `json:"scope,omitempty"`
	// OnStoreError decides a fleet limit's calls while Redis is unavailable,
	// [StoreErrorShare] by default.
	OnStoreError OnStoreError `json:"on_store_error,omitempty"`
	// MaxKeys bounds the keys held in memory, 1,000,000 by default.
	MaxKeys int `json:"max_keys,omitempty"`
	// ShowKeys declares that the keys are names and not secrets, so that those from a header,
	// a cookie or a query are shown as they are, and not as fingerprints.
	ShowKeys bool `json:"show_keys,omitempty"`
	// DryRun counts and reports what would be rejected, but lets it through.
	DryRun bool `json:"dry_run,omitempty"`
	// Zone is the time zone in which a fixed window of a day or a month begins, UTC by default.
	Zone string `json:"zone,omitempty"`
	// Tiers give other rates to classes of callers, such as the plans that they pay for.
	Tiers *Tiers `json:"tiers,omitempty"`
	// Cost is what a call takes on admission, in place of the call's own cost.
	Cost int64 `json:"cost,omitempty"`
	// Settle says where a guarded call's real cost comes from afterwards: "code" (see [Settle]),
	// "llm", "header.NAME", "json.PATH" or "json.A + json.B". The difference is refunded or charged.
	Settle string `json:"settle,omitempty"`
	// ChargeOn lists the outcomes that keep a guarded call's charge: statuses such as "401" or
	// "5xx", or "failure". A call that is known to have ended otherwise is refunded.
	ChargeOn []string `json:"charge_on,omitempty"`
	// Prefetch lets a busy key of a fleet limit take permits from Redis in batches, and admit from
	// memory. In any span of time, the fleet can then exceed the limit by at most a tenth of its burst.
	Prefetch bool `json:"prefetch,omitempty"`
	// NotifyAt lists shares of the quota of a fixed window of a day or a month. A key that
	// has spent one causes a [KindQuota] event, once in each period, across the fleet.
	NotifyAt []Ratio `json:"notify_at,omitempty"`
}

// An Algorithm is a way of counting against a [Rate].
type Algorithm string

// The algorithms, each with its promise.
const (
	TokenBucket   Algorithm = "token-bucket"   // at most burst + rate × t in any span t
	LeakyBucket   Algorithm = "leaky-bucket"   // evenly spaced, with no burst
	FixedWindow   Algorithm = "fixed-window"   // at most N in each period of the clock
	SlidingWindow Algorithm = "sliding-window" // at most N in any period, in constant memory
	SlidingLog    Algorithm = "sliding-log"    // at most N in any period, exactly
)

// MissingKey says what a limit does with a call that lacks its label.
type MissingKey string

// What to do with calls that lack the label.
const (
	MissingKeyShare  MissingKey = "share"  // count them together
	MissingKeyRefuse MissingKey = "refuse" // reject them
	MissingKeySkip   MissingKey = "skip"   // let them through uncounted
)

// A Scope says whose calls a limit counts.
type Scope string

// The scopes.
const (
	ScopeInstance Scope = "instance" // this Box's
	ScopeFleet    Scope = "fleet"    // those of every Box on the same Redis
)

// OnStoreError says what a fleet limit does while Redis is unavailable.
type OnStoreError string

// What to do while Redis is unavailable.
const (
	StoreErrorShare  OnStoreError = "share"  // enforce this instance's share of the rate
	StoreErrorAllow  OnStoreError = "allow"  // fail open: let every call through
	StoreErrorRefuse OnStoreError = "refuse" // fail closed: reject every call
)

const defaultMaxKeys = 1_000_000

func (l Limit) withDefaults() Limit {
	l = l.withQuotaDefaults()
	var maxWait time.Duration
	if l.Algorithm == LeakyBucket || l.WarmUp > 0 {
		maxWait = l.Rate.Per
	} else if l.Algorithm == TokenBucket {
		l.Burst = cmp.Or(l.Burst, l.Rate.N)
	}
	l.MaxWait = copyOr(l.MaxWait, maxWait)
	l.MissingKey = cmp.Or(l.MissingKey, MissingKeyShare)
	l.Scope = cmp.Or(l.Scope, ScopeInstance)
	l.OnStoreError = cmp.Or(l.OnStoreError, StoreErrorShare)
	l.MaxKeys = cmp.Or(l.MaxKeys, defaultMaxKeys)
	return l
}

func (v *validator) limit(at problem.Path, l Limit) {
	if l.Rate == (Rate{}) {
		v.Addf(at.To("rate"), "is required, such as 100/s")
	} else if err := l.Rate.check(); err != nil {
		v.Addf(at.To("rate"), "%v", err)
	}
	oneOf(v, at, "algorithm", l.Algorithm, TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog)
	oneOf(v, at, "missing_key", l.MissingKey, MissingKeyShare, MissingKeyRefuse, MissingKeySkip)
	oneOf(v, at, "scope", l.Scope, ScopeInstance, ScopeFleet)
	oneOf(v, at, "on_store_error", l.OnStoreError, StoreErrorShare, StoreErrorAllow, StoreErrorRefuse)
	v.count(at, "burst", l.Burst, maxCount)
	v.count(at, "max_keys", int64(l.MaxKeys), maxWhole)
	v.duration(at, "max_wait", l.MaxWait)
	v.duration(at, "warm_up", &l.WarmUp)
	v.showKeys(at, l.ShowKeys, l.By)
	v.quota(at, l)
	v.notifyAt(at, l)
	if l.Prefetch {
		v.prefetch(at.To("prefetch"), l)
	}

	tokens := l.algorithm() == TokenBucket
	switch {
	case l.Burst != 0 && !tokens:
		v.Addf(at.To("burst"), "only a token bucket has a burst: remove it, or change the algorithm")
	case l.Burst != 0 && l.WarmUp != 0:
		v.Addf(at.To("burst"), "calls are evenly spaced with warm_up, so it takes no burst")
	}
	gap := max(l.Rate.Per/time.Duration(max(l.Rate.N, 1)), time.Millisecond)
	switch {
	case l.WarmUp != 0 && !tokens:
		v.Addf(at.To("warm_up"), "only a token bucket warms up: remove it, or change the algorithm")
	case l.WarmUp > 0 && l.WarmUp < gap:
		v.Addf(at.To("warm_up"),
			"is over before a second call can come: make it at least %s", units.FormatDuration(gap))
	}
	v.overrides(at.To("overrides"), l)
}

func (v *validator) prefetch(at problem.Path, l Limit) {
	switch {
	case l.Scope != ScopeFleet:
		v.Addf(at, "only a fleet limit takes permits from Redis: remove it, or set scope: fleet")
	case l.Algorithm == LeakyBucket || l.WarmUp != 0:
		v.Addf(at, "calls are evenly spaced with leaky-bucket or warm_up, so permits cannot come in batches: "+
			"remove it, or use a plain token bucket")
	case l.Algorithm == SlidingLog:
		v.Addf(at, "a sliding log is exact, and batches are not: remove it, or use sliding-window")
	case l.Settle != "" || len(l.ChargeOn) > 0:
		v.Addf(at, "with settle or charge_on, each call goes to Redis when it ends, so batches save little: "+
			"remove one or the other")
	}
}

func (v *validator) overrides(at problem.Path, l Limit) {
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(l.Overrides)) {
		clean, err := admission.CleanKey(l.By, key)
		here := at.To(shownKey(l.By, l.ShowKeys, key))
		if err != nil {
			v.Addf(here, "%v", err)
			continue
		}
		same := fingerprint.Of(clean).String() // what all spellings of the key have in common
		if sum, ok := fingerprint.Parse(key); ok {
			same = sum.String()
		}
		if l.By == "ip" {
			net, err := clientip.ParseRange(key)
			if err != nil {
				v.Addf(here, "is not an address or a CIDR range, such as 192.0.2.7 or 10.0.0.0/8")
				continue
			}
			same = net.String()
		}
		if err := l.Overrides[key].check(); err != nil {
			v.Addf(here, "%v", err)
		} else if key == "" {
			v.Addf(at, "has an empty key: missing_key decides calls without one")
		} else if seen[same] {
			v.Addf(here, "is another spelling of a key that is listed already")
		}
		seen[same] = true
	}
}

// Tiers let a label of a guard's call pick a [Limit]'s rate. A key keeps what it has spent when its tier changes.
type Tiers struct {
	// By is a label from code, or a header, which adapters believe only from a trusted proxy.
	By string `json:"by"`
	// Rates has a rate for each value of the label. Any other value, or none, gets the limit's Rate.
	Rates map[string]Rate `json:"rates"`
}

// rates returns every rate that the limit gives: its own, its tiers' and its keys'.
func (l Limit) rates() []Rate {
	all := slices.AppendSeq([]Rate{l.Rate}, maps.Values(l.Overrides))
	if l.Tiers != nil {
		all = slices.AppendSeq(all, maps.Values(l.Tiers.Rates))
	}
	return all
}

func (l Limit) monthly() bool {
	return slices.ContainsFunc(l.rates(), func(r Rate) bool { return r.Monthly })
}

func (l Limit) algorithm() Algorithm {
	if l.Algorithm == "" && l.monthly() {
		return FixedWindow
	}
	return cmp.Or(l.Algorithm, TokenBucket)
}

func (l Limit) withQuotaDefaults() Limit {
	l.Algorithm = l.algorithm()
	l.Rate = l.Rate.withDefaults()
	l.By = strings.Join(label.Split(l.By), ", ")
	if l.Overrides != nil {
		l.Overrides = mapped(l.Overrides, Rate.withDefaults)
	}
	if l.Tiers != nil {
		l.Tiers = &Tiers{l.Tiers.By, mapped(l.Tiers.Rates, Rate.withDefaults)}
	}
	l.Settle = cleanSettle(l.Settle)
	l.ChargeOn = slices.Clone(l.ChargeOn)
	for i, on := range l.ChargeOn {
		l.ChargeOn[i] = strings.ToLower(strings.TrimSpace(on))
	}
	return l
}

func (v *validator) quota(at problem.Path, l Limit) {
	labels := label.Split(l.By)
	if len(labels) < 2 {
		v.label(at.To("by"), l.By)
		labels = nil
	}
	for i, name := range labels {
		v.label(at.To("by"), name)
		if name == "" || slices.Contains(labels[:i], name) {
			v.Addf(at.To("by"), "takes a list of different labels, such as [header.X-API-Key, route]")
		}
	}
	if l.monthly() && l.algorithm() != FixedWindow {
		v.Addf(at.To("algorithm"),
			"a month is counted in a fixed window: remove the algorithm, or write the rate for 30d")
	}
	if l.Zone != "" {
		v.limitZone(at.To("zone"), l)
	}
	if l.Tiers != nil {
		v.tiers(at.To("tiers"), *l.Tiers)
	}
	v.costs(at, l.withDefaults())
}

func (v *validator) limitZone(at problem.Path, l Limit) {
	followsCalendar := slices.ContainsFunc(l.rates(), func(r Rate) bool { return r.Monthly || r.Per == units.Day })
	if _, err := schedule.Zone(l.Zone); err != nil {
		v.Addf(at, "%v", err)
	} else if l.algorithm() != FixedWindow || !followsCalendar {
		v.Addf(at, "only a fixed window of a day or a month has a zone: "+
			"remove it, or use algorithm fixed-window with such a rate")
	}
}

func (v *validator) tiers(at problem.Path, t Tiers) {
	source, _, _ := strings.Cut(t.By, ".")
	fromClient := slices.Contains([]string{"query", "cookie", "path", "host", "method"}, source)
	switch {
	case t.By == "" || strings.Contains(t.By, ","):
		v.Addf(at.To("by"), "needs the one label that names the tier, such as header.X-Plan")
	case fromClient || strings.EqualFold(t.By, "header.Host"):
		v.Addf(at.To("by"), "with %s, a client could choose its own tier: "+
			"use a label from code, or a header that your gateway sets", t.By)
	default:
		v.label(at.To("by"), t.By)
	}
	if len(t.Rates) == 0 {
		v.Addf(at.To("rates"), "is required, such as {pro: 1000/s}")
	}
	validName := func(name string) bool { return isPlainText(name) && len(name) <= maxName }
	for _, name := range slices.Sorted(maps.Keys(t.Rates)) {
		if err := t.Rates[name].check(); err != nil {
			v.Addf(at.To("rates").To(name), "%v", err)
		} else if !validName(name) {
			v.Addf(at.To("rates").To(name),
				"a name needs 1 to %d bytes, with no control characters and no space at its ends", maxName)
		}
	}
}

// limitState is what a limit keeps through reloads.
type limitState struct {
	ref    *ref[compiledLimit]
	counts *admission.State
}

// A compiledLimit is a Limit made ready for use.
type compiledLimit struct {
	*admission.Limit
	ref *ref[compiledLimit]
}

// admissionRule converts a limit that has its defaults.
func (l Limit) admissionRule(name string) admission.Rule {
	rule := admission.Rule{
		Name:         name,
		Rate:         admission.Rate(l.Rate),
		Algorithm:    string(l.Algorithm),
		By:           l.By,
		Burst:        l.Burst,
		WarmUp:       l.WarmUp,
		MaxWait:      *l.MaxWait,
		Overrides:    admission.Rates(l.Overrides),
		MissingKey:   string(l.MissingKey),
		OnStoreError: string(l.OnStoreError),
		MaxKeys:      l.MaxKeys,
		DryRun:       l.DryRun,
		ShowKeys:     l.ShowKeys,
		Cost:         l.Cost,
		Settle:       l.Settle,
		ChargeOn:     l.ChargeOn,
		Prefetch:     l.Prefetch,
	}
	for _, share := range l.NotifyAt {
		rule.NotifyAt = append(rule.NotifyAt, float64(share))
	}
	if l.Zone != "" {
		rule.Zone, _ = schedule.Zone(l.Zone) // validation reports the error
	}
	if l.Tiers != nil {
		rule.TierBy = l.Tiers.By
		rule.Tiers = admission.Rates(l.Tiers.Rates)
	}
	return rule
}

func (c *compiler) limit(name string, l Limit) *compiledLimit {
	b := c.box
	rule := l.admissionRule(name)
	rule.KeepsDebt = b.alone // only SetRate changes such a limit
	if l.Scope == ScopeFleet {
		rule.Fleet = b.store.fleet
		warned := c.previous.rules.Limits[name].Scope == ScopeFleet
		if rule.Fleet == nil && !warned {
			b.log.Warn("fusebox: without Redis, a fleet limit counts only this instance's calls", "limit", name)
		}
	}
	c.assignKeeper(&rule)
	state := b.states.limits.Get(name, c.now, func() *limitState {
		counts := admission.NewState(b.life, &b.clock, b.log)
		counts.OnWake = func() { b.watch(recorder.OfLimit, name, nil) }
		return &limitState{ref: newRef(name, limitsOf), counts: counts}
	})
	// It starts with its overrides, so that no key is counted at the rule's own rate even for an instant.
	held := b.overrides.inForce.of(KindLimit, name).rates()
	return &compiledLimit{Limit: admission.Compile(rule, held, state.counts, c.now), ref: state.ref}
}

func (r *compiledLimit) status(m clock.Moment) LimitStatus {
	counts := r.Status(m.Now, func(rate admission.Rate) string { return Rate(rate).String() })
	s := LimitStatus{
		Name:       r.Name,
		Rate:       Rate(counts.Rate),
		Overridden: counts.Overridden,
		Algorithm:  Algorithm(r.Algorithm),
		By:         r.By,
		Scope:      ScopeInstance,
		DryRun:     r.DryRun,
		Admitted:   counts.Admitted,
		Refused:    counts.Refused,
		Unsettled:  counts.Unsettled,
		Keys:       counts.Keys,
		Spent:      Ratio(counts.Spent),
		TierBy:     r.TierBy,
		Cost:       r.Cost,
		Settle:     r.Settle,
		ShowKeys:   r.ShowKeys,
		ChargeOn:   slices.Clone(r.ChargeOn),
	}
	if recent := counts.Recent; recent.Refused > 0 {
		s.Recent = RecentRejections{
			Since: m.ToWall(recent.Since), From: m.ToWall(recent.From),
			Admitted: recent.Admitted, Refused: recent.Refused,
			Key: counts.RecentKey, KeyRefused: recent.Count, Cause: recent.Cause,
		}
	}
	if r.Zone != nil {
		s.Zone = r.Zone.String()
	}
	if r.Tiers != nil {
		s.Tiers = make(map[string]Rate, len(r.Tiers))
		for name, rate := range r.Tiers {
			s.Tiers[name] = Rate(rate)
		}
	}
	if r.Fleet != nil {
		s.Scope = ScopeFleet
		s.Prefetch = r.Prefetch
	}
	r.describeKeeping(&s)
	for _, key := range counts.MostRefused {
		s.MostRefused = append(s.MostRefused, KeyCount{key.Name, key.Count})
	}
	return s
}

// usualLimits is how many of a call's limits have room on the stack. A call with more allocates.
const usualLimits = 4

// guardLimits are the limits of a compiled guard.
type guardLimits struct {
	limits     []*admission.Limit       // in order of name, so that no call has to sort them
	limitedBy  map[string]*atomic.Int64 // rejected calls, by the name of the rule
	queues     bool                     // some limit lets calls wait
	plain      bool                     // there is one limit, and its fast path will do
	tierLabels []string
	settleFrom []string
}

func (c *compiler) addLimits(r *compiledGuard) {
	r.limitedBy = map[string]*atomic.Int64{}
	for _, name := range slices.Sorted(slices.Values(r.policy.Limits)) {
		l := c.limits[name].Limit
		r.limits = append(r.limits, l)
		r.queues = r.queues || l.MaxWait > 0
		r.limitedBy[name] = cmp.Or(r.latestLimitedBy[name], new(atomic.Int64))
		for _, part := range label.Split(l.By) {
			r.needLabel(part)
		}
		r.needLabel(l.TierBy)
		if l.TierBy != "" && !slices.Contains(r.tierLabels, l.TierBy) {
			r.tierLabels = append(r.tierLabels, l.TierBy)
		}
		if l.Settle != "" && l.Settle != admission.FromCode && !slices.Contains(r.settleFrom, l.Settle) {
			r.settleFrom = append(r.settleFrom, l.Settle)
		}
	}
	r.plain = len(r.limits) == 1 && r.limits[0].Plain()
	r.latestLimitedBy = r.limitedBy
}

// passLimits charges the attempt to its limits. The fast path describes no quota, so a Permit cannot take it.
func (a *attempt) passLimits(c *call) bool {
	if c.rules.plain && c.quota == nil {
		l := c.rules.limits[0]
		var key string
		if l.By != "" {
			key = c.labels.Get(l.By)
		}
		missingKey := key == "" && l.By != ""
		if !missingKey && l.Try(key, c.cost, a.began) {
			return true
		}
	}
	return a.reserve(c)
}

func (a *attempt) reserve(c *call) bool {
	var timeLeft time.Duration
	if c.rules.queues && !a.hedge {
		timeLeft = deadline.TimeLeft(c.ctx, a.began, c.until)
	}
	requests := make([]admission.Request, 0, usualLimits)
	for _, l := range c.rules.limits {
		requests = append(requests, l.Request(&c.labels, c.cost, timeLeft))
	}
	r, err := admission.Reserve(c.ctx, a.began, requests, admission.Options{Quotas: c.quota.room(len(requests))})
	if c.quota != nil {
		c.quota.tightest = r.Quota
	}
	if err != nil {
		return a.interrupt(c)
	}
	if !r.OK {
		return a.reject(stats.Limited, limitRejection(c.rules.ref.name, &r))
	}
	if r.Wait > 0 {
		c.rules.stats.Parked.Add(1)
		defer c.rules.stats.Parked.Add(-1)
	}
	a.began, err = awaitTurn(c.ctx, &c.box.clock, &r)
	a.bill = r.Bill
	return err == nil || a.interrupt(c)
}
