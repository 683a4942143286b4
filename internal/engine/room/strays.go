package room

import "time"

// A small bulkhead sheds a request now and then by chance, at any load. So much is forgiven, in shed requests.
const (
	straysInBurst    = 4
	straysPerRequest = 0.02
	straysPerSecond  = 0.25
)

// strays tells shedding by chance from overload, with a leaky bucket. Making visitors wait does not help with
// the former, and would turn each shed request into many.
type strays struct{ level float64 }

func (s *strays) noteServed() { s.leak(straysPerRequest) }

// noteShed reports whether that request is one too many for chance.
func (s *strays) noteShed() (overload bool) {
	overload = s.level+1 > straysInBurst
	s.level = min(s.level+1, straysInBurst)
	return overload
}

func (s *strays) measure(elapsed time.Duration) { s.leak(straysPerSecond * elapsed.Seconds()) }

func (s *strays) leak(amount float64) { s.level = max(s.level-amount, 0) }
