package operator

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/units"
)

// BriefRows is how many guards, limits and switches a status lists unless all
// are asked for, so that the trouble above them stays on the screen.
const BriefRows = 12

// BriefTroubles is how many conditions a status lists unless all are asked for.
const BriefTroubles = 30

// StatusText puts the trouble of the whole fleet first, and then the figures of one instance.
func StatusText(h adminapi.Health) string {
	var p page
	s := &h.Status
	p.line(join(", ",
		"Instance "+s.Instance,
		"rules "+s.Rules.Version,
		when(s.Store.Kind != "", fmt.Sprintf("%s store %s", s.Store.Kind, s.Store.State)),
		when(s.Store.Instances > 1, fmt.Sprint(s.Store.Instances, " instances")),
		s.Time.Format("15:04:05 MST")))
	if h.Level == health.Fine || h.Level == health.Note {
		p.line(h.Headline + ". Nothing is open, off, shedding or overridden.")
	}
	p.troubles(&h)
	p.figures(s, h.Counts)
	return p.String()
}

// figures adds a table for each kind of thing, and says how many of those counted it lacks.
func (p *page) figures(s *fusebox.Status, counts adminapi.RuleCounts) {
	if s.Store.Instances > 1 {
		p.line("")
		p.line("On " + s.Instance + " alone:")
	}
	add := func(all int, rows [][]string, heading ...string) {
		p.table(withoutUnused(heading, rows))
		if all > len(rows) {
			p.line(fmt.Sprintf("and %d more, which --all lists", all-len(rows)))
		}
	}
	add(counts.Guards, guardRows(s), "GUARD", "BREAKER", "SUCCESS", "FAILURE", "TIMEOUT", "REFUSED", "FALLBACKS", "IN FLIGHT", "BULKHEAD",
		"WAITING ROOM", "CHECKED", "HEDGES", "OPEN KEYS", "MOST SHED", "MOST OVER MAX_PER_KEY", "BAGGAGE")
	add(0, replicaRows(s), "POOL", "REPLICA", "BREAKER", "ATTEMPTS", "FAILURES", "IN FLIGHT", "LATENCY")
	add(counts.Limits, limitRows(s), "LIMIT", "RATE", "BY", "SCOPE", "ADMITTED", "REFUSED", "MOST REFUSED", "QUOTA SPENT", "UNSETTLED", "TIERS",
		"COUNTS KEPT", "NOTIFY AT")
	add(counts.Switches, switchRows(s), "SWITCH", "STATE", "NEXT CHANGE", "OVERRIDE ENDS")
	p.unprotected(s)
}

// unprotected counts the calls to names that the rules lack, if any of those listed has had one.
func (p *page) unprotected(s *fusebox.Status) {
	var names []string
	add := func(kind, name string, calls int64) {
		if calls > 0 {
			names = append(names, fmt.Sprintf("%s %s (%s)", kind, name, units.FormatCount(calls, "call")))
		}
	}
	for _, g := range s.Guards {
		add("guard", g.Name, g.NoRulesCalls)
	}
	for _, l := range s.Limits {
		add("limit", l.Name, l.NoRulesCalls)
	}
	for _, sw := range s.Switches {
		add("switch", sw.Name, sw.NoRulesCalls)
	}
	if len(names) > 0 {
		p.line("")
		p.line("Unprotected, since the rules lack the name: " + join(", ", names...))
	}
}

// withoutUnused leaves out the columns whose cells are all empty, as those of a feature that no rule uses are.
func withoutUnused(heading []string, rows [][]string) (usedHeading []string, usedRows [][]string) {
	usedRows = make([][]string, len(rows))
	for column, title := range heading {
		if !slices.ContainsFunc(rows, func(row []string) bool { return column < len(row) && row[column] != "" }) {
			continue
		}
		usedHeading = append(usedHeading, title)
		for i, row := range rows {
			if column < len(row) {
				usedRows[i] = append(usedRows[i], orNone(row[column]))
			}
		}
	}
	return usedHeading, usedRows
}

func topKeys(label string, all []fusebox.KeyCount) string {
	const mostKeys = 3
	var keys []string
	for _, k := range all[:min(len(all), mostKeys)] {
		keys = append(keys, fmt.Sprintf("%s (%d)", cmp.Or(k.Key, "no "+cmp.Or(label, "key")), k.Count))
	}
	return join(", ", keys...)
}

func replicaRows(s *fusebox.Status) (rows [][]string) {
	for _, p := range s.Pools {
		for _, r := range p.Replicas {
			rows = append(rows, []string{
				p.Name, r.Address, breakerState(r.Breaker),
				number(r.Attempts), number(r.Failures), number(r.InFlight), replicaLatency(r),
			})
		}
	}
	return rows
}

func replicaLatency(r fusebox.ReplicaStatus) string {
	if r.Latency == 0 {
		return ""
	}
	latency := fmt.Sprintf("%.1fms", r.Latency.Seconds()*1000)
	return join(", ", latency, when(r.Slow, "slow: it gets fewer calls"))
}

func guardRows(s *fusebox.Status) (rows [][]string) {
	for _, g := range s.Guards {
		if g.NoRules {
			rows = append(rows, []string{g.Name, health.NoRules})
			continue
		}
		o := g.Outcomes
		rows = append(rows, []string{
			g.Name + when(g.Upstream, " (no guard)"), orNone(breakerState(g.Breaker)),
			number(o.Success), number(o.Failure), number(o.Timeout),
			number(o.Limited + o.Open + o.Full + o.Degraded), number(g.Fallbacks), number(g.InFlight), orNone(g.Bulkhead.String()),
			g.WaitingRoom.String(),
			when(o.Checked > 0, number(o.Checked)), when(g.Hedges > 0, number(g.Hedges)), when(g.BreakerKeys > 0, fmt.Sprint(g.OpenKeyCount, " of ", g.BreakerKeys)),
			topKeys(g.Bulkhead.By, g.MostShed), topKeys(g.Bulkhead.By, g.MostLimited), baggage(g.Baggage),
		})
	}
	return rows
}

func baggage(b fusebox.BaggageStatus) string {
	return join(", ", when(b.Inherited > 0, number(b.Inherited)+" inherited"), when(b.Untrusted > 0, number(b.Untrusted)+" untrusted"))
}

func limitRows(s *fusebox.Status) (rows [][]string) {
	for _, l := range s.Limits {
		if l.NoRules {
			rows = append(rows, []string{l.Name, health.NoRules})
			continue
		}
		var tiers []string
		for _, tier := range slices.Sorted(maps.Keys(l.Tiers)) {
			tiers = append(tiers, tier+" "+l.Tiers[tier].String())
		}
		var shares []string
		for _, share := range l.NotifyAt {
			shares = append(shares, units.FormatRatio(float64(share)))
		}
		rate := join(" ", l.Rate.String(), when(l.Overridden, "(override)"), when(l.DryRun, "(dry run)"))
		rejected, mostRejected := rejections(l)
		rows = append(rows, []string{
			l.Name, rate, orNone(l.By), string(l.Scope), number(l.Admitted), rejected, orNone(mostRejected),
			spentShare(l), when(l.Unsettled > 0, number(l.Unsettled)),
			join(", ", tiers...),
			countsKept(l), join(", ", shares...),
		})
	}
	return rows
}

// rejections tells a dry run's verdicts from real rejections, since its calls went through.
func rejections(l fusebox.LimitStatus) (count, keys string) {
	count = number(l.Refused)
	keys = topKeys(l.By, l.MostRefused)
	if !l.DryRun || l.Refused == 0 {
		return count, keys
	}
	return "would reject " + count, when(keys != "", "would reject "+keys)
}

// spentShare is empty for a quota that comes back within moments, which looks unspent at any traffic below its rate.
func spentShare(l fusebox.LimitStatus) string {
	shortest := time.Minute
	if l.Algorithm == fusebox.TokenBucket || l.Algorithm == fusebox.LeakyBucket {
		shortest = time.Hour // a bucket refills all the time, not only at the end of its period
	}
	return when(l.Spent > 0 && l.Rate.Per >= shortest, units.FormatRatio(float64(l.Spent)))
}

// countsKept says nothing of Redis, which the scope implies.
func countsKept(l fusebox.LimitStatus) string {
	switch {
	case l.KeepError != "":
		return "until a restart: the state folder fails"
	case l.KeptIn == fusebox.KeptInMemory:
		return "until a restart: there is no store"
	}
	return when(l.KeptIn == fusebox.KeptOnDisk, "on disk")
}

func switchRows(s *fusebox.Status) (rows [][]string) {
	for _, sw := range s.Switches {
		state := join(" ", string(sw.State), when(sw.Overridden, "(override)"), when(sw.NoRules, "("+health.NoRules+")"))
		row := []string{sw.Name, state, until(sw.Until, s.Time), ""}
		if o := health.OverrideOf(s, fusebox.KindSwitch, sw.Name); o != nil {
			row[3] = until(o.Until, s.Time)
		}
		rows = append(rows, row)
	}
	return rows
}

// Names lists the rules of one kind that can be overridden or, with overridden, those that are.
// The empty kind stands for every guard, limit and switch.
func Names(s fusebox.Status, kind fusebox.Kind, overridden bool) (names []string) {
	add := func(of fusebox.Kind, name string, can, is bool) {
		if of == kind && can && (is || !overridden) && name == Plain(name) {
			names = append(names, name)
		}
	}
	for _, g := range s.Guards {
		add(fusebox.KindBreaker, g.Name, !g.NoRules, g.Breaker.Overridden)
		add(fusebox.KindFault, g.Name, !g.NoRules, health.OverrideOf(&s, fusebox.KindFault, g.Name) != nil)
		add("", g.Name, !g.NoRules, false)
	}
	for _, l := range s.Limits {
		add(fusebox.KindLimit, l.Name, !l.NoRules, l.Overridden)
		add("", l.Name, !l.NoRules, false)
	}
	for _, sw := range s.Switches {
		add(fusebox.KindSwitch, sw.Name, !sw.NoRules, sw.Overridden)
		add("", sw.Name, !sw.NoRules, false)
	}
	for _, o := range s.KeyOverrides {
		add(o.Kind, o.Name, !o.NoRules, true)
	}
	slices.Sort(names)
	return slices.Compact(names)
}
