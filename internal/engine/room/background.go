package room

import "time"

// A background is the shedding that admitting fewer visitors does not end, as when one page needs a service that
// hangs. Were it taken for overload, one broken page would close the whole site.
//
// Under overload, halving the load ends the shedding of anything less than half of it. So if the load has halved and
// about the same share is still shed, that share is excused, for as long as it goes on.
type background struct {
	window  spell // under way
	busiest spell // since the room came into use
	share   float64
	excuses float64
}

type spell struct{ seconds, requests, shed float64 }

func (s spell) load() float64  { return s.requests / max(s.seconds, 1) }
func (s spell) share() float64 { return s.shed / max(s.requests, 1) }

// note counts a request, and reports whether it was shed and is excused.
func (b *background) note(shed bool) (excused bool) {
	const margin, burst = 2, 10
	b.window.requests++
	b.excuses = min(b.excuses+margin*b.share, burst)
	if !shed {
		return false
	}
	b.window.shed++
	if b.excuses < 1 {
		return false
	}
	b.excuses--
	return true
}

func (b *background) measure(elapsed time.Duration, inUse bool) {
	const shortest, longest, enough = 5, 60, 5
	b.window.seconds += elapsed.Seconds()
	w := b.window
	if w.seconds < shortest || w.shed < enough && w.seconds < longest {
		return
	}
	b.window = spell{}
	switch before := b.busiest.share(); {
	case w.shed == 0:
		*b = background{}
	case !inUse:
		b.busiest = spell{}
	case w.load() > b.busiest.load():
		b.busiest = w
	case w.load() <= b.busiest.load()/2 && before < 0.5 && w.share() < 0.5 && w.share() >= before/2:
		b.share = before
	}
}
