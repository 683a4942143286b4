package explain

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	labels "github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
)

const maxOverridesShown = 10

// Limit says what a limit does.
func Limit(l fusebox.Limit) []string {
	var s sentences
	if l.DryRun {
		s.addf("Dry run: it reports what it would refuse, and lets every call through.")
	}
	s.algorithm(l)
	s.keys(l)
	s.tiers(l.Tiers)
	s.callerLabels(l)
	s.costs(l)
	s.notifyAt(l.NotifyAt)
	if wait := orZero(l.MaxWait); wait > 0 {
		s.addf("A call over the limit queues if its turn comes within %s, and is refused at once if not.", formatDuration(wait))
	} else if isFinite(l.Rate) {
		s.addf("A call over the limit is refused at once.")
	}
	if l.Scope == fusebox.ScopeFleet {
		s.addf("All instances count together through Redis. While Redis is unavailable, %s.", withoutStore(l.OnStoreError))
	} else if isFinite(l.Rate) {
		s.addf("Each instance counts on its own.")
	}
	if l.Prefetch {
		s.addf("A busy key takes permits from Redis in batches, and admits from memory, so the fleet can run ahead of the limit by a tenth of its burst.")
	}
	return s
}

// isFinite reports whether a rate admits some calls and refuses others.
func isFinite(r fusebox.Rate) bool { return r.N > 0 }

func isSpaced(l fusebox.Limit) bool { return l.Algorithm == fusebox.LeakyBucket || l.WarmUp > 0 }

func (s *sentences) algorithm(l fusebox.Limit) {
	r, others := l.Rate, ""
	if len(l.Overrides) > 0 || l.Tiers != nil {
		others = ", except as overridden"
	}
	switch {
	case r.Unlimited:
		s.addf("Admits every call%s.", others)
	case r.N == 0:
		s.addf("Refuses every call%s.", others)
	case l.WarmUp > 0:
		s.addf("Admits %s, evenly spaced, once warm. From cold it starts at a third of that and takes %s of steady calls to get there; idling cools it again.",
			formatRate(r), formatDuration(l.WarmUp))
	case l.Algorithm == fusebox.LeakyBucket:
		s.addf("Admits %s, evenly spaced%s, with no burst.", formatRate(r), gap(r))
	case r.Monthly:
		s.addf("Admits at most %s in each calendar month, which begins on the 1st in %s.", units.FormatNumber(r.N), cmp.Or(l.Zone, "UTC"))
	case l.Zone != "" && r.Per == 24*time.Hour:
		s.addf("Admits at most %s in each day, which begins at midnight in %s.", units.FormatNumber(r.N), l.Zone)
	case l.Algorithm == fusebox.FixedWindow:
		s.addf("Admits at most %s in each %s of the UTC clock, so up to %s close together where two windows meet.",
			units.FormatNumber(r.N), period(r.Per), units.FormatNumber(2*r.N))
	case l.Algorithm == fusebox.SlidingWindow:
		s.addf("Admits at most %s in any %s. A permit comes back up to %s late.", units.FormatNumber(r.N), period(r.Per), formatDuration(r.Per/10))
	case l.Algorithm == fusebox.SlidingLog:
		s.addf("Admits at most %s in any %s, exactly.", units.FormatNumber(r.N), period(r.Per))
	default:
		s.addf("Admits %s at once and up to %s in the first %s, then %s.", units.FormatNumber(l.Burst), units.FormatNumber(l.Burst+r.N), period(r.Per), formatRate(r))
	}
}

// gap writes the time between evenly spaced calls, to three digits or so.
func gap(r fusebox.Rate) string {
	exact := r.Per / time.Duration(r.N)
	if r.N == 1 || exact == 0 {
		return ""
	}
	step := time.Duration(1)
	for step < time.Second && step*1000 <= exact {
		step *= 10
	}
	return " " + formatDuration(exact.Round(step)) + " apart"
}

func (s *sentences) keys(l fusebox.Limit) {
	switch l.By {
	case "":
		if isFinite(l.Rate) {
			s.addf("Calls through guards all share one counter.")
		}
	case "ip":
		s.addf("Counts each client address apart (each /64 for IPv6). Calls that lack it %s.", withoutKey(l.MissingKey))
	default:
		if parts := labels.Split(l.By); len(parts) > 1 {
			for i := range parts {
				parts[i] = label(parts[i])
			}
			s.addf("Counts each combination of %s apart. Calls that lack any of them %s.", strings.Join(parts, " and "), withoutKey(l.MissingKey))
			break
		}
		s.addf("Counts each value of %s apart. Calls that lack it %s.", label(l.By), withoutKey(l.MissingKey))
	}
	s.showKeys(l.ShowKeys)
	if len(l.Overrides) == 0 {
		return
	}
	var rates []string
	for i, key := range slices.Sorted(maps.Keys(l.Overrides)) {
		if i == maxOverridesShown {
			rates = append(rates, units.FormatNumber(len(l.Overrides)-i)+" more")
			break
		}
		rates = append(rates, key+" "+overridden(l.Overrides[key]))
	}
	s.addf("Overrides: %s.", strings.Join(rates, "; "))
}

func (s *sentences) showKeys(show bool) {
	if show {
		s.addf("The values are taken to be no secrets, and are shown as they are.")
	}
}

func (s *sentences) tiers(t *fusebox.Tiers) {
	if t == nil {
		return
	}
	var rates []string
	for _, name := range slices.Sorted(maps.Keys(t.Rates)) {
		rates = append(rates, name+" "+overridden(t.Rates[name]))
	}
	s.addf("Tiers, by %s: %s. A key keeps what it has spent when its tier changes.", label(t.By), strings.Join(rates, "; "))
}

func (s *sentences) notifyAt(shares []fusebox.Ratio) {
	var texts []string
	for _, share := range slices.Sorted(slices.Values(shares)) {
		texts = append(texts, units.FormatRatio(float64(share)))
	}
	if len(texts) > 0 {
		s.addf("A key that has spent %s of its quota causes an event, once in each period.", strings.Join(texts, " or "))
	}
}

func (s *sentences) costs(l fusebox.Limit) {
	if l.Cost > 0 {
		s.addf("Each call takes %s on admission.", units.FormatNumber(l.Cost))
	}
	if l.Settle != "" {
		s.settle(l)
	}
	if len(l.ChargeOn) > 0 {
		s.addf("A call keeps its charge if it ends in %s, is cancelled or times out; any other is refunded.", strings.Join(l.ChargeOn, " or "))
	}
}

func (s *sentences) settle(l fusebox.Limit) {
	source, name, _ := strings.Cut(l.Settle, ".")
	from := map[string]string{
		"code":   "fusebox.Settle",
		"llm":    "the tokens that OpenAI, Anthropic, Gemini or Ollama reports",
		"header": "the response's header or trailer " + name,
		"json":   strings.ReplaceAll(name, " + json.", " plus ") + " in the response's JSON",
	}[source]
	s.addf("The real cost comes from %s, and the difference is refunded or charged. "+
		"With no figure, the first charge stands.", from)
	if source != "code" && len(l.ChargeOn) == 0 {
		s.addf("But an error that has no figure costs nothing.")
	}
}

// quota warns of what the rules alone cannot make safe.
func (a *linter) quota(at problem.Path, l fusebox.Limit, guarded bool) {
	if l.Tiers != nil && strings.HasPrefix(l.Tiers.By, "header.") {
		a.Addf(at.To("tiers").To("by"), "%s %s", label(l.Tiers.By), needsGateway)
	}
	if l.Tiers != nil && strings.HasPrefix(l.Tiers.By, "body.") {
		a.Addf(at.To("tiers").To("by"), "a client writes its own body, and so chooses its own tier")
	}
	if !guarded && (l.Tiers != nil || l.Settle != "" || len(l.ChargeOn) > 0) {
		a.Addf(at, "tiers, settle and charge_on act only through a guard")
	}
}

func overridden(r fusebox.Rate) string {
	if r.Unlimited {
		return "is not limited"
	} else if r.N == 0 {
		return "is always refused"
	} else if r.Monthly {
		return "gets " + units.FormatNumber(r.N) + " a calendar month"
	}
	return "gets " + formatRate(r)
}

func label(by string) string {
	switch source, name, _ := strings.Cut(by, "."); {
	case name == "":
	case source == "header", source == "cookie":
		return "the " + source + " " + name
	case source == "query":
		return "the query parameter " + name
	case source == "path":
		return "{" + name + "} in the path"
	}
	return "the label " + by
}

func withoutKey(m fusebox.MissingKey) string {
	return map[fusebox.MissingKey]string{
		fusebox.MissingKeyShare:  "share one counter",
		fusebox.MissingKeyRefuse: "are refused",
		fusebox.MissingKeySkip:   "pass uncounted",
	}[m]
}

func withoutStore(o fusebox.OnStoreError) string {
	return map[fusebox.OnStoreError]string{
		fusebox.StoreErrorShare:  "each enforces its share of the rate",
		fusebox.StoreErrorAllow:  "every call passes",
		fusebox.StoreErrorRefuse: "every call is refused",
	}[o]
}
