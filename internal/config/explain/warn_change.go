package explain

import (
	"maps"
	"slices"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/problem"
)

// ChangeWarnings lists what is risky about putting next in the place of before.
func ChangeWarnings(before, next fusebox.Rules) problem.List {
	var warnings problem.List
	for _, name := range slices.Sorted(maps.Keys(next.Limits)) {
		was, is := before.Limits[name], next.Limits[name]
		warn := func(at problem.Path, was, is fusebox.Rate) {
			if was.N > 0 && is.N > 0 && was.Per >= limit.LongPeriod && is.Per < was.Per {
				warnings.Addf(at, "the period is shorter than that of %s, so a key that has spent its quota gets calls again; "+
					"to keep that quota too, give this rate a limit of its own", was)
			}
		}
		at := problem.Path{"limits", name}
		warn(at.To("rate"), was.Rate, is.Rate)
		if was.Tiers == nil || is.Tiers == nil {
			continue
		}
		for _, tier := range slices.Sorted(maps.Keys(is.Tiers.Rates)) {
			warn(at.To("tiers", "rates", tier), was.Tiers.Rates[tier], is.Tiers.Rates[tier])
		}
	}
	return warnings
}
