package fusebox

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

// Rules say what a [Box] does. They are plain data, with the schema of the
// rules file. A zero field means its default; a field for which zero is also a
// real value is a pointer, as in MaxWait: new(time.Duration(0)).
type Rules struct {
	Limits   map[string]Limit  `json:"limits,omitempty"`
	Switches map[string]Plan   `json:"switches,omitempty"`
	Guards   map[string]Policy `json:"guards,omitempty"`
}

// A Ratio is a share of a whole, above 0 and at most 1.
type Ratio float64

// A State is the position of a switch, a breaker, an automatic bulkhead, a waiting room or the store.
type State string

// The states.
const (
	On       State = "on"        // switch: the feature is available; waiting room: it admits in turn
	Off      State = "off"       // switch: the feature is given up; waiting room: it admits everybody
	Closed   State = "closed"    // breaker: calls pass
	Open     State = "open"      // breaker: calls are rejected
	HalfOpen State = "half-open" // breaker: only trials pass
	Up       State = "up"        // store: it responds
	Down     State = "down"      // store: it does not

	Unlimited State = "unlimited" // automatic bulkhead: it has no limit
	Testing   State = "testing"   // automatic bulkhead: calls may wait, but none is rejected
	Limiting  State = "limiting"  // automatic bulkhead: it has shown that a limit helps, and sheds the calls over it
)

// withDefaults returns a copy that shares no memory with r. Applying it twice changes nothing.
// Each default is written once, beside its rule; other packages read them from Box.Rules.
func (r Rules) withDefaults() Rules {
	return Rules{
		Limits:   mapped(r.Limits, Limit.withDefaults),
		Switches: mapped(r.Switches, Plan.withDefaults),
		Guards:   mapped(r.Guards, Policy.withDefaults),
	}
}

// mapped returns a map with the same names, and f of each value.
func mapped[T any](in map[string]T, f func(T) T) map[string]T {
	out := make(map[string]T, len(in))
	for name, value := range in {
		out[name] = f(value)
	}
	return out
}

// copyOr returns a pointer to a copy of *p, or to def if p is nil.
func copyOr[T any](p *T, def T) *T {
	if p != nil {
		def = *p
	}
	return &def
}

// copyOf returns a pointer to a copy of *p, or nil if p is nil.
func copyOf[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}

// A Policy says what a [Guard] does around a call.
type Policy struct {
	// Switch names a switch. While it is off, calls get [ErrDegraded].
	Switch string `json:"switch,omitempty"`
	// Limits names limits, which are charged all or nothing.
	Limits []string `json:"limits,omitempty"`
	// Timeout bounds each attempt.
	Timeout time.Duration `json:"timeout,omitempty"`
	// StreamIdle bounds each silence in a stream, to which Timeout does not apply. See [Permit.Streaming].
	StreamIdle time.Duration `json:"stream_idle,omitempty"`
	// Bulkhead, Retry and Breaker are each left out when nil.
	Bulkhead *Bulkhead `json:"bulkhead,omitempty"`
	Retry    *Retry    `json:"retry,omitempty"`
	Breaker  *Breaker  `json:"breaker,omitempty"`
	// Hedge gives slow calls a second attempt. It is left out when nil.
	Hedge *Hedge `json:"hedge,omitempty"`
	// ObeyRetryAfter lets one call's [RetryAfter] hold back all the guard's calls, or those
	// with its key, for at most this long. They wait if their deadline allows, and get [ErrLimited] if not.
	ObeyRetryAfter time.Duration `json:"obey_retry_after,omitempty"`
	// WaitingRoom admits whole visits while requests are being shed. It is left out when nil.
	WaitingRoom *WaitingRoom `json:"waiting_room,omitempty"`
	// Propagate makes the HTTP and gRPC adapters send each call's priority and its request's rank,
	// as the member "fusebox" of W3C baggage. See [WithRequest].
	Propagate bool `json:"propagate,omitempty"`
	// InheritFrom lists the addresses or ranges, such as "10.0.0.0/8", of the callers whose member is believed.
	InheritFrom []string `json:"inherit_from,omitempty"`
}

// withDefaults returns a copy that shares nothing with p, so the caller may go on changing its own.
func (p Policy) withDefaults() Policy {
	p.Limits = slices.Clone(p.Limits)
	p.InheritFrom = slices.Clone(p.InheritFrom)
	if p.Bulkhead != nil {
		p.Bulkhead = new(p.Bulkhead.withDefaults())
	}
	if h := p.Hedge; h != nil {
		p.Hedge = &Hedge{h.After, cmp.Or(h.Budget, defaultHedgeBudget)}
	}
	if p.Retry != nil {
		p.Retry = new(p.Retry.withDefaults())
	}
	if p.Breaker != nil {
		p.Breaker = new(p.Breaker.withDefaults(p.Timeout))
	}
	if p.WaitingRoom != nil {
		p.WaitingRoom = new(p.WaitingRoom.withDefaults())
	}
	return p
}

func (v *validator) policy(at problem.Path, p Policy) {
	if _, ok := v.rules.Switches[p.Switch]; !ok && p.Switch != "" {
		v.AddUnknown(at.To("switch"), "switch", p.Switch, maps.Keys(v.rules.Switches))
	}
	references(v, at.To("limits"), "limit", p.Limits, v.rules.Limits)
	v.duration(at, "timeout", &p.Timeout)
	v.duration(at, "stream_idle", &p.StreamIdle)
	v.duration(at, "obey_retry_after", &p.ObeyRetryAfter)
	v.inheritFrom(at.To("inherit_from"), p.InheritFrom)
	if h := p.Hedge; h != nil {
		v.duration(at.To("hedge"), "after", &h.After)
		v.ratio(at.To("hedge"), "budget", h.Budget)
	}
	if p.Bulkhead != nil {
		v.bulkhead(at.To("bulkhead"), p.Bulkhead)
	}
	if p.Retry != nil {
		v.retry(at.To("retry"), p.Retry)
	}
	if p.Breaker != nil {
		v.breaker(at.To("breaker"), p.Breaker)
	}
	if p.WaitingRoom != nil {
		v.waitingRoom(at.To("waiting_room"), p.WaitingRoom)
	}
}

const (
	maxName        = 200 // bytes
	maxWindowCalls = 100_000
	maxWhole       = 1_000_000_000 // for the counts that have no bound of their own
)

// Validate reports every problem in r, one on each line, as [New] and [Box.Apply] would.
func (r Rules) Validate() error {
	v := validator{rules: r}
	validateAll(&v, "limits", r.Limits, v.limit)
	validateAll(&v, "switches", r.Switches, v.plan)
	validateAll(&v, "guards", r.Guards, v.policy)
	v.cycles()
	return v.Err()
}

// A validator collects the problems of some rules. It takes a zero value for valid, since that means the default.
type validator struct {
	problem.List
	rules Rules
}

// validateAll checks each name and rule of one section, in order of name.
func validateAll[T any](v *validator, section string, all map[string]T, validate func(problem.Path, T)) {
	for _, name := range slices.Sorted(maps.Keys(all)) {
		at := problem.Path{section, name}
		if !isPlainText(name) || len(name) > maxName {
			v.Addf(at, "a name needs 1 to %d bytes, with no control characters and no space at its ends", maxName)
		}
		validate(at, all[name])
	}
}

func isPlainText(s string) bool {
	return s != "" && s == strings.TrimSpace(s) && utf8.ValidString(s) && !strings.ContainsFunc(s, unicode.IsControl)
}

// references checks that a list names only known rules, and each of them once.
func references[T any](v *validator, at problem.Path, noun string, names []string, known map[string]T) {
	seen := make(map[string]bool, len(names))
	for i, name := range names {
		if _, ok := known[name]; !ok {
			v.AddUnknown(at.To(strconv.Itoa(i)), noun, name, maps.Keys(known))
		} else if seen[name] {
			v.Addf(at.To(strconv.Itoa(i)), "%s %q is listed twice", noun, name)
		}
		seen[name] = true
	}
}

// oneOf checks that the value of a key is among those allowed.
func oneOf[T ~string](v *validator, at problem.Path, key string, value T, allowed ...T) {
	if value == "" || slices.Contains(allowed, value) {
		return
	}
	names := make([]string, len(allowed))
	for i, name := range allowed {
		names[i] = string(name)
	}
	choices := fmt.Sprintf("%s or %s", strings.Join(names[:len(names)-1], ", "), names[len(names)-1])
	v.Addf(at.To(key), "%q is not %s%s", value, choices, problem.Suggest(string(value), slices.Values(names)))
}

func (v *validator) count(at problem.Path, key string, n, most int64) {
	if n < 0 {
		v.Addf(at.To(key), "cannot be negative")
	} else if n > most {
		v.Addf(at.To(key), "can be at most %d", most)
	}
}

func (v *validator) duration(at problem.Path, key string, d *time.Duration) {
	if d != nil && (*d < 0 || *d > maxPeriod) {
		v.Addf(at.To(key), "must be from zero to ten years")
	}
}

func (v *validator) ratio(at problem.Path, key string, r Ratio) {
	inRange := 0 <= r && r <= 1 // false for NaN too
	if !inRange {
		v.Addf(at.To(key), "must be a share of a whole, such as 0.5 for 50%%")
	}
}

func (v *validator) label(at problem.Path, name string) {
	if name != "" && (!isPlainText(name) || strings.HasSuffix(name, ".")) {
		v.Addf(at, "%q is not a label, such as ip, header.X-API-Key or user", name)
	} else if spelling := label.HTTPSpelling(name); spelling != name {
		v.Addf(at, "labels are case-sensitive, and HTTP never supplies %q; write %s", name, spelling)
	}
}
