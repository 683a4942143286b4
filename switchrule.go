package fusebox

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/engine/schedule"
)

// A Plan says when a [Switch] is off. It is on unless something holds it off.
type Plan struct {
	// State is [On] by default; [Off] holds the switch off.
	State State `json:"state,omitempty"`
	// OffDuring lists planned spans of time.
	OffDuring []Span `json:"off_during,omitempty"`
	// Follows names switches. This one is off while any of them is.
	Follows []string `json:"follows,omitempty"`
	// OffWhen lists signs of trouble.
	OffWhen *Trouble `json:"off_when,omitempty"`
	// RestoreAfter is how long OffWhen must stay clear, 30s by default.
	RestoreAfter *time.Duration `json:"restore_after,omitempty"`
}

// A Span is a stretch of time, once or recurring. From is inside it and Until is not.
type Span struct {
	// From and Until are both dates ("2027-11-10 23:50") or both times of day
	// ("23:50"). Times of day may cross midnight.
	From  string `json:"from"`
	Until string `json:"until"`
	// Zone is an IANA name, UTC by default.
	Zone string `json:"zone,omitempty"`
	// Days names the days ("mon") on which times of day start, all by default.
	Days []string `json:"days,omitempty"`
}

// Trouble lists signs of load or failure. Any one of them turns a switch off.
type Trouble struct {
	// Open names guards whose breaker is open.
	Open []string `json:"open,omitempty"`
	// Shedding names guards whose bulkhead is rejecting calls.
	Shedding []string `json:"shedding,omitempty"`
	// CPUAbove is a share of the container's quota or CPU set, else of the machine.
	CPUAbove Ratio `json:"cpu_above,omitempty"`
}

const defaultRestoreAfter = 30 * time.Second

// withDefaults returns a copy that shares no memory with p.
func (p Plan) withDefaults() Plan {
	p.State = cmp.Or(p.State, On)
	p.Follows = slices.Clone(p.Follows)
	p.OffDuring = slices.Clone(p.OffDuring)
	for i, span := range p.OffDuring {
		p.OffDuring[i].Zone = cmp.Or(span.Zone, "UTC")
		p.OffDuring[i].Days = slices.Clone(span.Days)
	}
	p.RestoreAfter = copyOf(p.RestoreAfter)
	if t := p.OffWhen; t != nil {
		p.OffWhen = &Trouble{Open: slices.Clone(t.Open), Shedding: slices.Clone(t.Shedding), CPUAbove: t.CPUAbove}
		p.RestoreAfter = copyOr(p.RestoreAfter, defaultRestoreAfter)
	}
	return p
}

func (v *validator) plan(at problem.Path, p Plan) {
	oneOf(v, at, "state", p.State, On, Off)
	_, problems := schedule.Parse(schedule.Spans(p.OffDuring), at.To("off_during"))
	v.List = append(v.List, problems...)
	references(v, at.To("follows"), "switch", p.Follows, v.rules.Switches)
	v.duration(at, "restore_after", p.RestoreAfter)
	if t := p.OffWhen; t != nil {
		at = at.To("off_when")
		references(v, at.To("open"), "guard", t.Open, v.rules.Guards)
		references(v, at.To("shedding"), "guard", t.Shedding, v.rules.Guards)
		v.ratio(at, "cpu_above", t.CPUAbove)
		if len(t.Open)+len(t.Shedding) == 0 && t.CPUAbove == 0 {
			v.Addf(at, "needs one of open, shedding and cpu_above")
		}
	}
}

// cycles finds switches that follow themselves, however indirectly.
func (v *validator) cycles() {
	const (
		shown    = 10 // of the switches in a cycle
		finished = -1
	)
	var trail []string        // the switches being visited, each following the next
	depth := map[string]int{} // a switch's place on the trail, from 1
	var visit func(name string)
	visit = func(name string) {
		at := depth[name]
		if at == finished {
			return
		}
		if at > 0 {
			cycle := strings.Join(trail[at-1:min(len(trail), at+shown)], " → ")
			v.Addf(problem.Path{"switches", name, "follows"}, "leads in a cycle: %s → %s", cycle, name)
			return
		}
		trail = append(trail, name)
		depth[name] = len(trail)
		for _, leader := range v.rules.Switches[name].Follows {
			visit(leader)
		}
		trail = trail[:len(trail)-1]
		depth[name] = finished
	}
	for _, name := range slices.Sorted(maps.Keys(v.rules.Switches)) {
		visit(name)
	}
}
