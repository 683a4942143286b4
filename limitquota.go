package fusebox

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/engine/units"
)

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
	if source, name, named := strings.Cut(l.Settle, "."); named {
		l.Settle = strings.ToLower(source) + "." + name
	} else {
		l.Settle = strings.ToLower(l.Settle)
	}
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

func (v *validator) costs(at problem.Path, l Limit) {
	v.count(at, "cost", l.Cost, maxCount)
	if l.Cost > 0 && l.Rate.check() == nil {
		rule := l.admissionRule("")
		least := l.Cost
		for _, r := range l.rates() {
			if r.N > 0 && r.check() == nil {
				least = min(least, rule.Holds(admission.Rate(r)))
			}
		}
		if least < l.Cost {
			v.Addf(at.To("cost"), "is more than the %d permits that one of the limit's rates holds, "+
				"so no call would pass at that rate", least)
		}
	}
	const settleSource = `^(code|header\.[\w!#$%&'*+.^|~-]+|json(\.[^.\s]+)+)$`
	if l.Settle != "" && !regexp.MustCompile(settleSource).MatchString(l.Settle) {
		v.Addf(at.To("settle"), "%q is not code, a header such as header.X-Cost, "+
			"or a path such as json.usage.total_tokens", l.Settle)
	}
	for i, on := range l.ChargeOn {
		if !regexp.MustCompile(`^(failure|[1-5](\d\d|xx))$`).MatchString(on) {
			v.Addf(at.To("charge_on").To(strconv.Itoa(i)), "%q is not a status such as 401 or 5xx, or failure", on)
		}
	}
	if l.WarmUp != 0 && (l.Settle != "" || len(l.ChargeOn) > 0) {
		v.Addf(at.To("warm_up"), "a permit's price changes as the bucket warms, so it cannot be refunded: "+
			"remove warm_up, or settle and charge_on")
	}
}
