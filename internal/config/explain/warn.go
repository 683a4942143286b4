package explain

import (
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	labels "github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

// Warnings lists what is unused, past at the time now, unable to trigger, or
// risky, in no order. The proxy section may be nil.
func Warnings(rules fusebox.Rules, proxy *section.Proxy, now time.Time) problem.List {
	a := linter{rules: rules, chargedBy: map[string][]string{}, switchUsed: map[string]bool{}}
	for name, p := range rules.Guards {
		a.switchUsed[p.Switch] = true
		for _, limit := range p.Limits {
			a.chargedBy[limit] = append(a.chargedBy[limit], name)
		}
		a.guard(problem.Path{"guards", name}, p)
		a.mistypedKeys(name)
	}
	for _, p := range rules.Switches {
		for _, leader := range p.Follows {
			a.switchUsed[leader] = true
		}
	}
	for name, l := range rules.Limits {
		a.limit(name, l)
	}
	for name, p := range rules.Switches {
		a.plan(name, p, now)
	}
	if proxy != nil {
		a.proxy(*proxy)
	}
	return a.List
}

// Reminders of what lies outside the rules file.
const (
	needsRedis   = "a fleet limit needs Redis (serve --redis, or redisstore); without it each instance admits the whole rate"
	needsGateway = "is believed only from a trusted proxy, and that gateway must overwrite it on every request, or a client can choose its own tier"
)

// Avoidable reports whether editing the file could remove any of the warnings.
// Every fleet limit, inherit_from and tier that comes from a header gets a reminder that no edit removes.
func Avoidable(warnings problem.List) bool {
	return slices.ContainsFunc(warnings, func(p problem.Problem) bool {
		return p.Message != needsRedis && p.Message != needsCleanEdge && !strings.HasSuffix(p.Message, needsGateway)
	})
}

type linter struct {
	problem.List
	rules fusebox.Rules
	// chargedBy lists the guards that name each limit.
	chargedBy  map[string][]string
	switchUsed map[string]bool
}

func (a *linter) limit(name string, l fusebox.Limit) {
	at, guards := problem.Path{"limits", name}, a.chargedBy[name]
	if len(guards) == 0 {
		a.Addf(at, "no guard uses this limit, so it acts only where code calls Limiter(%q)", name)
	} else if l.By == "" && len(l.Overrides) > 0 {
		a.Addf(at.To("overrides"), `without "by" a guard's calls have no key, so these never apply to them`)
	}
	for _, by := range labels.Split(l.By) {
		if mistake := labelMistake(by); mistake != "" {
			a.Addf(at.To("by"), "%+q %s, so unless code supplies it, calls all %s", by, mistake, withoutKey(l.MissingKey))
		}
	}
	a.quota(at, l, len(guards) > 0)
	if l.Scope == fusebox.ScopeFleet {
		a.Addf(at.To("scope"), needsRedis)
	}
	if isSpaced(l) && isFinite(l.Rate) && len(guards) > 0 && orZero(l.MaxWait) == 0 {
		a.Addf(at.To("max_wait"), "calls must be evenly spaced and may not wait, so of two that come together one is refused, however quiet it is")
	}
	if len(guards) != 1 {
		return
	}
	for _, other := range a.rules.Guards[guards[0]].Limits {
		if shadows(a.rules.Limits[other], l) {
			a.Addf(at, "guard %s also charges %s, which is tighter in both rate and burst, so this limit never refuses a call", guards[0], other)
			return
		}
	}
}

// shadows reports whether tight runs out before loose can, when both are charged together.
func shadows(tight, loose fusebox.Limit) bool {
	plain := func(l fusebox.Limit) bool {
		return l.Algorithm == fusebox.TokenBucket && isFinite(l.Rate) && !isSpaced(l) && orZero(l.MaxWait) == 0 &&
			len(l.Overrides) == 0 && l.Tiers == nil && l.Cost == 0 && l.Settle == "" && len(l.ChargeOn) == 0 &&
			!l.DryRun && l.MissingKey != fusebox.MissingKeyRefuse && l.MissingKey != fusebox.MissingKeySkip
	}
	return plain(tight) && plain(loose) && tight.Scope == loose.Scope && (tight.By == "" || tight.By == loose.By) &&
		tight.Burst < loose.Burst && perSecond(tight.Rate) <= perSecond(loose.Rate)
}

func perSecond(r fusebox.Rate) float64 { return float64(r.N) / r.Per.Seconds() }

func (a *linter) guard(at problem.Path, p fusebox.Policy) {
	a.inheritFrom(at.To("inherit_from"), p)
	if p.Breaker != nil {
		a.breaker(at.To("breaker"), p)
	}
	switch r := p.Retry; {
	case r == nil:
	case r.Attempts == 1 && r.Within == 0:
		a.Addf(at.To("retry", "attempts"), "the first attempt counts, so nothing is retried; write 2 for one retry")
	case r.Attempts > 1 && r.Within > 0 && r.Within <= p.Timeout:
		a.Addf(at.To("retry", "within"), "this is no longer than the timeout of %s, so an attempt that times out is never retried", formatDuration(p.Timeout))
	}
}

func (a *linter) breaker(at problem.Path, p fusebox.Policy) {
	b := p.Breaker
	if p.Timeout > 0 && b.SlowAfter >= p.Timeout {
		a.Addf(at.To("slow_after"), "calls time out at %s, before they count as slow; set it below the timeout", formatDuration(p.Timeout))
	}
	for key, needed := range map[string]int{"min_calls": b.MinCalls, "failures": b.Failures} {
		if 0 < b.WindowCalls && b.WindowCalls < needed {
			a.Addf(at.To(key), "the window holds only %s, so this is never reached", units.FormatCount(b.WindowCalls, "call"))
		}
	}
	if b.WindowCalls > 0 || b.Consecutive > 0 || b.MinCalls == 0 { // these open however few the calls are
		return
	}
	// needed is the fewest calls in one window that can open it.
	needed := math.MaxInt
	if b.FailureRatio > 0 || b.SlowAfter > 0 {
		needed = b.MinCalls
	}
	if b.Failures > 0 {
		needed = min(needed, b.Failures)
	}
	const advice = "lengthen the window, use window_calls or consecutive, or set neither min_calls nor failures"
	for _, name := range p.Limits {
		if most := mostAdmitted(a.rules.Limits[name], b.Window); most < float64(needed) {
			a.Addf(at, "it needs %s in %s to open, and the limit %s admits at most %.0f; %s", units.FormatCount(needed, "call"), formatDuration(b.Window), name, most, advice)
			return
		}
	}
	if p.Bulkhead == nil || p.Bulkhead.Max == fusebox.Auto || p.Timeout == 0 {
		return
	}
	if most := float64(p.Bulkhead.Max) * math.Ceil(float64(b.Window)/float64(p.Timeout)); most < float64(needed) {
		a.Addf(at, "it needs %s in %s to open, and while the dependency hangs the bulkhead and the timeout let only %.0f end in that time; %s",
			units.FormatCount(needed, "call"), formatDuration(b.Window), most, advice)
	}
}

// mostAdmitted bounds from above the calls that a limit admits in any span of d.
func mostAdmitted(l fusebox.Limit, d time.Duration) float64 {
	if !isFinite(l.Rate) || l.By != "" || l.DryRun {
		return math.Inf(1)
	}
	n, periods := float64(l.Rate.N), float64(d)/float64(l.Rate.Per)
	switch {
	case isSpaced(l):
		return math.Floor(1 + n*periods)
	case l.Algorithm == fusebox.TokenBucket:
		return math.Floor(float64(l.Burst) + n*periods)
	case l.Algorithm == fusebox.FixedWindow:
		return n * (math.Ceil(periods) + 1)
	}
	return n * math.Ceil(periods)
}

func (a *linter) plan(name string, p fusebox.Plan, now time.Time) {
	at := problem.Path{"switches", name}
	if !a.switchUsed[name] {
		a.Addf(at, "no guard uses this switch and no switch follows it, so it acts only where code calls Switch(%q)", name)
	}
	if p.State == fusebox.Off && (len(p.OffDuring) > 0 || len(p.Follows) > 0 || p.OffWhen != nil) {
		a.Addf(at.To("state"), "this holds the switch off, so its other keys change nothing")
	}
	for i, during := range p.OffDuring {
		if _, until, dated := bounds(during); dated && !until.After(now) {
			a.Addf(at.To("off_during", strconv.Itoa(i)), "this is past: it ended %s", Moment(until))
		}
	}
	if p.OffWhen == nil {
		if p.RestoreAfter != nil {
			a.Addf(at.To("restore_after"), "this applies only to off_when, and the switch has none")
		}
		return
	}
	for i, guard := range p.OffWhen.Open {
		if a.rules.Guards[guard].Breaker == nil {
			a.Addf(at.To("off_when", "open", strconv.Itoa(i)), "guard %s has no breaker, so it is never open", guard)
		}
	}
	for i, guard := range p.OffWhen.Shedding {
		if g := a.rules.Guards[guard]; g.Bulkhead == nil && g.WaitingRoom == nil {
			a.Addf(at.To("off_when", "shedding", strconv.Itoa(i)), "guard %s has no bulkhead, so it never sheds", guard)
		}
	}
	if p.OffWhen.CPUAbove >= 1 {
		a.Addf(at.To("off_when", "cpu_above"), "CPU use is never above 100%%")
	}
}
