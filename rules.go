package fusebox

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

// A State is the position of a switch, a breaker or the store.
type State string

// The states.
const (
	On       State = "on"        // switch: the feature is available
	Off      State = "off"       // switch: the feature is given up
	Closed   State = "closed"    // breaker: calls pass
	Open     State = "open"      // breaker: calls are rejected
	HalfOpen State = "half-open" // breaker: only trials pass
	Up       State = "up"        // store: it responds
	Down     State = "down"      // store: it does not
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
