package metrics

import (
	"strings"

	"github.com/fusebox/fusebox"
)

// A Sink takes samples. Their labels are valid UTF-8, in the order of the family's.
type Sink interface {
	Value(f *Family, value float64, labels ...string)
	Histogram(f *Family, latency fusebox.Latency, labels ...string)
}

// Walk gives out every sample of a status.
func (f *Set) Walk(status fusebox.Status, out Sink) {
	s := scrape{f, out}
	for _, guard := range status.Guards {
		if !guard.NoRules {
			s.guard(guard)
		}
	}
	for _, limit := range status.Limits {
		if !limit.NoRules {
			s.limit(limit)
		}
	}
	for _, sw := range status.Switches {
		if !sw.NoRules {
			s.flag(s.switchOn, sw.State == fusebox.On, sw.Name)
		}
	}
	for _, pool := range status.Pools {
		s.pool(pool)
		if n := len(pool.Culprits); n > 0 {
			s.gauge(s.poolCulprits, float64(n), pool.Name)
		}
	}
	s.overrides(status)
	s.incidents(status.Incidents)
	s.box(status)
}

// A scrape sends the samples of one status.
type scrape struct {
	*Set
	out Sink
}

func (s scrape) guard(g fusebox.GuardStatus) {
	s.outcomes(s.calls, g.Outcomes, g.Name)
	for limit, n := range g.LimitedBy {
		s.counter(s.limited, n, g.Name, limit)
	}
	s.counter(s.retries, g.Retries, g.Name)
	s.counter(s.hedges, g.Hedges, g.Name)
	if g.Baggage != (fusebox.BaggageStatus{}) {
		s.counter(s.baggage, g.Baggage.Inherited, g.Name, "inherited")
		s.counter(s.baggage, g.Baggage.Untrusted, g.Name, "untrusted")
	}
	s.counter(s.fallbacks, g.Fallbacks, g.Name)
	s.gauge(s.inFlight, float64(g.InFlight), g.Name)
	if len(g.Latency.Counts) > 0 {
		s.out.Histogram(s.attempts, g.Latency, valid(g.Name)...)
	}
	if n := len(g.Culprits); n > 0 {
		s.gauge(s.breakerCulprits, float64(n), g.Name)
	}
	if g.BreakerKeys > 0 {
		s.gauge(s.breakerKeys, float64(g.BreakerKeys), g.Name)
		s.gauge(s.breakerOpenKeys, float64(g.OpenKeyCount), g.Name)
	}

	if b := g.Breaker; b.State != "" {
		s.states(s.breakerState, b.State, g.Name)
		if b.RampShare > 0 {
			s.gauge(s.breakerRampUp, float64(b.RampShare), g.Name)
		}
		if b.DryRun {
			s.counter(s.breakerWouldRefuse, b.WouldRefuse, g.Name)
		}
	}
	if b := g.Bulkhead; b != (fusebox.BulkheadStatus{}) {
		if b.Max > 0 {
			s.gauge(s.bulkheadMax, float64(b.Max), g.Name)
		}
		for _, state := range []fusebox.State{fusebox.Unlimited, fusebox.Testing, fusebox.Limiting} {
			if b.Auto {
				s.flag(s.bulkheadState, b.State == state, g.Name, string(state))
			}
		}
		s.gauge(s.bulkheadInUse, float64(b.InUse), g.Name)
		s.gauge(s.bulkheadQueued, float64(b.Queued), g.Name)
		s.flag(s.bulkheadShedding, b.Shedding, g.Name)
		if b.By != "" {
			s.gauge(s.bulkheadKeys, float64(b.Keys), g.Name)
		}
	}
	if g.WaitingRoom.State != "" {
		s.waitingRoom(g.WaitingRoom, g.Name)
	}
}

func (s scrape) waitingRoom(room fusebox.WaitingRoomStatus, guard string) {
	s.flag(s.roomOn, room.State == fusebox.On, guard)
	s.gauge(s.roomWaiting, float64(room.Waiting), guard)
	s.gauge(s.roomEstimate, room.Estimate.Seconds(), guard)
	s.counter(s.roomQueued, room.Queued, guard)
	s.counter(s.roomAdmitted, room.Admitted, guard)
	s.counter(s.roomWaited, int64(room.WaitedSeconds), guard)
}

func (s scrape) outcomes(f *Family, o fusebox.Outcomes, labels ...string) {
	for outcome, n := range map[string]int64{
		"success": o.Success, "failure": o.Failure, "timeout": o.Timeout, "neutral": o.Neutral,
		"limited": o.Limited, "open": o.Open, "full": o.Full, "degraded": o.Degraded,
	} {
		s.counter(f, n, append(labels, outcome)...)
	}
	if o.Checked > 0 {
		s.counter(f, o.Checked, append(labels, "checked")...)
	}
}

func (s scrape) states(f *Family, present fusebox.State, labels ...string) {
	for _, state := range []fusebox.State{fusebox.Closed, fusebox.Open, fusebox.HalfOpen} {
		s.flag(f, present == state, append(labels, string(state))...)
	}
}

func (s scrape) pool(p fusebox.PoolStatus) {
	for _, r := range p.Replicas {
		s.states(s.replicaState, r.Breaker.State, p.Name, r.Address)
		s.gauge(s.replicaInFlight, float64(r.InFlight), p.Name, r.Address)
		s.flag(s.replicaSlow, r.Slow, p.Name, r.Address)
		s.counter(s.replicaAttempts, r.Attempts, p.Name, r.Address)
		s.counter(s.replicaFailures, r.Failures, p.Name, r.Address)
	}
}

func (s scrape) overrides(status fusebox.Status) {
	for _, o := range status.Overrides {
		s.gauge(s.overrideExpiry, float64(o.Until.Unix()), string(o.Kind), o.Name)
	}
	byRule := map[[2]string]float64{}
	for _, o := range status.KeyOverrides {
		byRule[[2]string{string(o.Kind), o.Name}]++
	}
	for _, more := range status.UnlistedOverrides {
		byRule[[2]string{string(more.Kind), more.Name}] += float64(more.Count)
	}
	for rule, n := range byRule {
		s.gauge(s.keyOverrides, n, rule[:]...)
	}
}

func (s scrape) limit(l fusebox.LimitStatus) {
	s.counter(s.limitAdmitted, l.Admitted, l.Name)
	if l.DryRun {
		s.counter(s.limitWouldRefuse, l.Refused, l.Name)
	} else {
		s.counter(s.limitRefused, l.Refused, l.Name)
	}
	if l.Settle != "" {
		s.counter(s.limitUnsettled, l.Unsettled, l.Name)
	}
	s.gauge(s.limitKeys, float64(l.Keys), l.Name)
	if l.KeepError != "" || l.KeptIn == fusebox.KeptInMemory {
		s.gauge(s.limitUnsaved, 1, l.Name)
	} else if l.KeptIn != "" {
		s.gauge(s.limitUnsaved, 0, l.Name)
	}
	if l.Rate.Per > 0 {
		s.gauge(s.limitRate, float64(l.Rate.N)/l.Rate.Per.Seconds(), l.Name)
	}
}

func (s scrape) incidents(open []fusebox.Incident) {
	counts := map[fusebox.Severity]int{fusebox.SeverityInfo: 0, fusebox.SeverityWarning: 0, fusebox.SeverityCritical: 0}
	for i := range open {
		counts[open[i].Severity]++
	}
	for severity, n := range counts {
		s.gauge(s.openIncidents, float64(n), string(severity))
	}
}

func (s scrape) box(status fusebox.Status) {
	rules := status.Rules
	s.gauge(s.rulesInfo, 1, rules.Version)
	s.flag(s.rulesRefused, rules.Error != "")
	s.counter(s.reloads, rules.Reloads, "applied")
	s.counter(s.reloads, rules.RefusedReloads, "refused")
	s.counter(s.noRulesCalls, status.NoRulesCalls.Guards, "guard")
	s.counter(s.noRulesCalls, status.NoRulesCalls.Limits, "limit")
	s.counter(s.noRulesCalls, status.NoRulesCalls.Switches, "switch")
	s.counter(s.droppedEvents, status.DroppedEvents)
	s.flag(s.tokensRefused, status.Tokens.Error != "")
	s.flag(s.jwksFailing, len(status.JWKS) > 0)
	s.flag(s.webhookFailing, status.Webhook.Error != "")
	if o := status.Requests.Outcomes; o != (fusebox.Outcomes{}) {
		s.outcomes(s.requests, o)
	}
	if store := status.Store; store.Kind != "" {
		s.flag(s.storeUp, store.State == fusebox.Up, store.Kind)
		s.gauge(s.fleetInstances, float64(store.Instances))
		s.flag(s.fleetMixedRules, store.MixedRules)
	}
}

func (s scrape) counter(f *Family, n int64, labels ...string) {
	s.gauge(f, float64(n), labels...)
}

func (s scrape) gauge(f *Family, value float64, labels ...string) {
	s.out.Value(f, value, valid(labels...)...)
}

func (s scrape) flag(f *Family, set bool, labels ...string) {
	var value float64
	if set {
		value = 1
	}
	s.gauge(f, value, labels...)
}

// valid makes labels UTF-8, which is all that an exporter could refuse in them.
func valid(labels ...string) []string {
	for i, label := range labels {
		labels[i] = strings.ToValidUTF8(label, "\uFFFD")
	}
	return labels
}
