package replay

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
	"github.com/fusebox/fusebox/internal/units"
)

type notes []string

// addIf adds a note if it applies.
func (n *notes) addIf(applies bool, format string, args ...any) {
	if applies {
		*n = append(*n, fmt.Sprintf(format, args...))
	}
}

func (r *run) notes(report *Report, lateness time.Duration) []string {
	var n notes
	n.addClients(&r.clients, r.requests)
	for _, log := range report.Logs {
		n.addCaveats(log)
		n.addIf(len(log.Formats) == 0, "%s is empty.", log.Name)
		n.addIf(log.Unreadable.Count > 0, "%s: skipped %s.", log.Name, lines(log.Unreadable, "unreadable line", ""))
		n.addIf(log.TooLong.Count > 0, "%s: skipped %s.", log.Name, lines(log.TooLong, "line", " over 1 MiB"))
		n.addIf(log.CutShort, "%s: the gzip data stops short, so its end is missing.", log.Name)
		n.addIf(log.Dropped > 0, "%s: the proxy could not log %s.", log.Name, units.FormatCount(log.Dropped, "request"))
	}
	n.addIf(report.Late == 0, "Lines were put in order within %s.", units.FormatDuration(r.Reorder))
	n.addIf(report.Late > 0, "Lines were put in order within %s. That leaves out %s, up to %s late: raise --reorder, or give joined logs as separate files.",
		units.FormatDuration(r.Reorder), units.FormatCount(report.Late, "straggler"), units.FormatDuration((lateness + time.Second - 1).Truncate(time.Second)))
	r.rules.addRouting(&n, r.hostless)

	var coarse, local []string
	for _, l := range report.Limits {
		limit := r.rules.rules.Limits[l.Name]
		n.addUnlogged(l.Name, r.rules.totals.limits[l.Name])
		if l.Requests > 0 {
			n.addQuota(l.Name, r.rules.totals.limits[l.Name], report.Logs)
		}
		if l.Requests > 0 && !r.fractions && finerThanSeconds(limit) {
			coarse = append(coarse, l.Name)
		}
		if l.Requests > 0 && len(report.Logs) > 1 && limit.Scope != fusebox.ScopeFleet {
			local = append(local, l.Name)
		}
	}
	n.addIf(coarse != nil, "The log has whole seconds, so each second's requests arrive at once. The figures are rough where a limit is finer than that: %s.", strings.Join(coarse, ", "))
	n.addIf(local != nil, "The logs were replayed as one instance's. If they come from several, replay each alone for the limits that count per instance: %s.", strings.Join(local, ", "))
	if r.old != nil {
		var left []string
		for _, name := range slices.Sorted(maps.Keys(r.old.totals.limits)) {
			if r.old.totals.limits[name].unknown > 0 {
				left = append(left, name)
			}
		}
		n.addIf(left != nil, "The log lacks the label of these old limits, for some or all requests, so the old rules may have refused more: %s.", strings.Join(left, ", "))
	}
	return append(n, "A log cannot tell what breakers, bulkheads, timeouts, retries, operators' overrides or load (off_when) would have done, "+
		"nor whether refused clients would have tried again. None of that is replayed.")
}

// addCaveats says how a log may have been misread.
func (n *notes) addCaveats(log accesslog.Summary) {
	n.addIf(log.Caveats&accesslog.IgnoredFields != 0,
		"%s: some lines have more fields than the combined format, which were ignored. If one is the client's address or an API key, name it with --log-format.", log.Name)
	n.addIf(log.Caveats&accesslog.UnnamedForwardedFor != 0,
		"%s: the address after the user agent was taken for X-Forwarded-For. If it is something else, name it with --log-format.", log.Name)
	n.addIf(log.UnreadAddress != "",
		"%s: the field %s holds an address, which was not taken for the client's. If it is, call it $http_x_forwarded_for or $remote_addr in --log-format.", log.Name, log.UnreadAddress)
	n.addIf(log.Caveats&accesslog.NoPeer != 0,
		"%s: clients were taken from X-Forwarded-For, the only address in the log. Unless the server adds its peer to that header (Envoy's use_remote_address), a client can forge it.", log.Name)
	n.addIf(log.Caveats&accesslog.NoZone != 0, "%s: its times name no zone, and were taken for UTC.", log.Name)
	n.addIf(len(log.Containers) > 1,
		"%s: several containers logged requests (%s). A request that passed through two counts twice, once with the first as its client.", log.Name, strings.Join(log.Containers, ", "))
}

// addUnlogged says why the logs lacked a limit's labels, if those come from a token or a body.
func (n *notes) addUnlogged(name string, l *limitTotals) {
	names := label.Split(l.By)
	if l.Tiers != nil {
		names = append(names, l.Tiers.By)
	}
	names = slices.DeleteFunc(names, func(name string) bool { return !label.OnlyFuseboxLogs(name) })
	n.addIf(len(names) > 0 && (l.unknown > 0 || l.unknownTier > 0),
		"%s: only the proxy's own access log can supply %s, and only if its rules used that at the time.",
		name, strings.Join(names, " or "))
}

// addQuota says what the logs cannot tell of one limit.
func (n *notes) addQuota(name string, l *limitTotals, logs []accesslog.Summary) {
	fromOthers := slices.ContainsFunc(logs, func(log accesslog.Summary) bool {
		return slices.ContainsFunc(log.Formats, func(f accesslog.Format) bool { return f != accesslog.Fusebox })
	})
	if l.Tiers != nil {
		n.addIf(l.unknownTier > 0, "%s: the log cannot tell %s for %s, which got the limit's own rate.", name, l.Tiers.By, units.FormatCount(l.unknownTier, "request"))
		n.addIf(fromOthers && l.unknownTier < l.requests, "%s: %s was believed as logged, whoever sent it.", name, l.Tiers.By)
	}
	n.addIf(l.Rate.Monthly, "%s: what was spent in the month before the log begins is not counted.", name)
	n.addIf(l.Settle != "", "%s: a log has no real costs (settle), so each request kept its first charge.", name)
	n.addIf(len(l.ChargeOn) > 0, "%s: charge_on went by the logged status, at once. Requests with none, or with 429, 499 or 504, kept their charge.", name)
	n.addIf(fromOthers && isCompound(l.By) && fingerprint.Secret(l.By),
		"%s: only Fusebox's own log has the fingerprints of whole keys, so overrides do not match, and the keys shown are not those to override.", name)
}

func (sim *simulation) addRouting(n *notes, hostless bool) {
	if sim.routeGuards == nil {
		for _, g := range sim.allGuards {
			n.addIf(g.name != "", "Every request went through the guard %s.", g.name)
			n.addIf(g.name == "", "The rules have no guards, so every request met all their limits together.")
		}
		return
	}
	namesHost := func(pattern string) bool {
		beforePath, _, _ := strings.Cut(strings.TrimSpace(pattern), "/")
		return beforePath != "" && beforePath == strings.TrimSpace(beforePath)
	}
	n.addIf(hostless && slices.ContainsFunc(sim.patterns, namesHost),
		"Some routes name a host and the log does not, so they matched nothing: give it with --host.")
}

// finerThanSeconds reports whether a limit's verdicts depend on when in a second requests come.
func finerThanSeconds(l fusebox.Limit) bool {
	if l.Rate.N == 0 {
		return false
	}
	perSecond := float64(l.Rate.N) / l.Rate.Per.Seconds()
	spaced := l.Algorithm == fusebox.LeakyBucket || l.WarmUp > 0
	aligned := l.Algorithm == fusebox.FixedWindow && l.Rate.Per%time.Second == 0
	return !aligned && l.Rate.Per <= time.Second || spaced && perSecond > 1 || l.Burst > 0 && float64(l.Burst) < perSecond
}

// lines writes "2 unreadable lines, at line 3, 8".
func lines(l accesslog.Lines, noun, rest string) string {
	var numbers []string
	for _, number := range l.First {
		numbers = append(numbers, strconv.FormatInt(number, 10))
	}
	if l.Count > int64(len(numbers)) {
		numbers = append(numbers, "...")
	}
	return fmt.Sprintf("%s%s, at line %s", units.FormatCount(l.Count, noun), rest, strings.Join(numbers, ", "))
}
