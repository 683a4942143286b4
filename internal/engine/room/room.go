// Package room is a waiting room: it admits whole visits at the rate that a site can serve them.
//
// All that is known of a waiting visitor is in a signed [Ticket], which the visitor keeps. A [Room] has a pace, which
// finds the rate from the load, and a line, which is a bounded sketch of who is waiting. Both are learnt again within
// seconds, so instances share nothing but the key, and a restart loses nobody's place.
//
// Times are nanoseconds since the Unix epoch.
package room

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const (
	// tickEvery is how often the load is read, while requests arrive.
	tickEvery = 100 * time.Millisecond
	// A waiting visitor is told to come back within these bounds. Retry-After has whole seconds.
	soonest = time.Second
	latest  = time.Minute
	// clockSlack is how early a visitor may seem to be, since another instance's clock set the time.
	clockSlack = 50 * time.Millisecond
	// hearsayFor is how long another instance's backlog is believed, after a visitor has brought word of it.
	hearsayFor = time.Second
	// messengersPerTick is how many visitors, from anywhere in the line, are asked back at once to spread that word.
	messengersPerTick = 5
	// byChance is how many requests may queue for no reason, and severe is a backlog that other instances must hear of.
	byChance = 10
	severe   = 2
	// surge is how many times as fast as the throughput sustains visits must begin, for any queue to count at once.
	surge = 2
	// linger is how long the room stays in use after the last visitor had to wait.
	linger = 10 * time.Second
	// leastGrace is how late a waiting visitor may always come back, however short the idle time is.
	leastGrace = time.Minute
	// mostTries is how often a visitor goes back to the line when their turn has come to nothing. After that they see
	// the error, or those who want a broken page would gather at the front and take every turn.
	mostTries = 4
)

// Config is what the rules say, and what the room may ask of its guard. Both functions are called with a lock held.
type Config struct {
	// Idle is how long an admitted visitor may make no request.
	Idle time.Duration
	// Backlog returns how many calls the guard's bulkhead is running, and how many wait for it.
	Backlog func(now int64) (running, waiting int)
	// OnChange is told when visitors begin to be admitted in turn, and when that ends.
	OnChange func(inUse bool, evidence string)
}

// A Room is safe for concurrent use.
type Room struct {
	name uint16 // tells its own tickets from most others

	mu         sync.Mutex
	config     Config
	ticked     int64
	drained    int64 // when the bulkhead last had no backlog
	pace       pace
	delay      delay
	line       line
	strays     strays
	background background
	outage     outage
	returns    returns
	passes     passes
	counts     Counts
	lastWait   time.Duration

	// The room is in use while new visitors are admitted in turn.
	inUse      bool
	since      int64 // when it last came into use, or went out of it
	evidence   string
	needed     int64 // when a visitor last had to wait
	listening  int64 // until when it has not heard from those at the front of the line
	messengers int   // how many more visitors are to tell the other instances of a backlog here
	elsewhere  int64 // until when another instance counts as having one
}

// New returns a room in which nobody waits.
func New() *Room { return &Room{name: 1 + rand.N[uint16](math.MaxUint16)} }

// Configure applies new settings, and keeps all that was learnt.
func (r *Room) Configure(config Config) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.config = config
}

// A Standing is what the room makes of a request.
type Standing uint8

// The standings.
const (
	Exempt  Standing = iota // it may pass, and is part of no visit
	Waiting                 // it may not pass
	First                   // it begins a visit
	Later                   // it is part of a visit that has begun
)

// A Verdict is the room's decision on one request.
type Verdict struct {
	Standing Standing
	// Ticket is what the visitor is to keep from now on. It is zero if the one that they have will do.
	Ticket Ticket
	// Began is when the visit of a Later request was admitted.
	Began int64
	// RetryAfter is when a waiting visitor is to come back, and Estimate how long they will wait in all from now.
	RetryAfter, Estimate time.Duration

	arrived int64
	exempt  bool
	place   Ticket // of a First request, in case it is shed
}

// Arrive decides a request. The ticket is zero if the visitor has none. An exempt request never waits, but neither
// does it begin a visit while others wait. Unless the verdict is to wait, [Room.Done] must follow, once.
func (r *Room) Arrive(now int64, t Ticket, exempt bool) Verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(now)
	v := r.decide(now, t, exempt)
	if v.Standing != Waiting {
		v.arrived = now
		v.exempt = exempt
		r.delay.begin()
	}
	return v
}

func (r *Room) decide(now int64, t Ticket, exempt bool) Verdict {
	if pass, ok := r.passOf(now, t); ok {
		return r.continueVisit(now, t, pass, exempt)
	}
	returning := t.ID != 0 && !t.Admitted && now < t.Due+int64(max(r.config.Idle, leastGrace))
	if !returning {
		t = Ticket{ID: rand.Uint64() | 1, Since: now}
	}
	if returning && !r.inUse && t.Rate > 0 && t.Due > r.since {
		r.join(now, t)
	}
	switch {
	case !r.inUse:
		return r.admit(now, t)
	case exempt:
		return Verdict{Standing: Exempt}
	}
	// A visitor may have kept an older ticket, whose time has come.
	due := max(t.Due, r.returns.due(t.ID))
	if early := time.Duration(due - now); early > clockSlack {
		return Verdict{Standing: Waiting, RetryAfter: early, Estimate: max(time.Duration(t.Turn-now), early)}
	}
	if t.Backlog != 0 && t.Backlog != r.name {
		r.elsewhere = max(r.elsewhere, t.Due+int64(hearsayFor))
	}
	punctual := !returning || now-t.Due < int64(soonest)
	unheard := now < r.listening && (!returning || t.Turn > now+int64(soonest))
	if !unheard && r.pace.take(r.line.ahead(t.Since), punctual) {
		return r.admit(now, t)
	}
	return r.wait(now, t, soonest)
}

// passOf returns the visitor's pass, if they are admitted. The ticket may not say so, or be out of date,
// since not every response can carry one.
func (r *Room) passOf(now int64, t Ticket) (pass Ticket, ok bool) {
	seen, known := r.passes.lastSeen(t.ID)
	if t.Admitted {
		seen = max(seen, t.Seen+int64(r.renewAfter()))
	} else {
		t.Since = now
	}
	ok = (t.Admitted || known) && now <= seen+int64(r.config.Idle)
	return Ticket{ID: t.ID, Admitted: true, Since: t.Since, Seen: now}, ok
}

// renewAfter is how old a pass gets before it is issued again, so that most responses need no cookie.
func (r *Room) renewAfter() time.Duration { return min(r.config.Idle/10, 10*time.Second) }

func (r *Room) continueVisit(now int64, shown, pass Ticket, exempt bool) Verdict {
	if !r.passes.use(now, pass.ID, r.inUse && !exempt) {
		return Verdict{Standing: Waiting, RetryAfter: soonest, Estimate: soonest}
	}
	r.pace.noteAge(time.Duration(now - pass.Since))
	if shown.Admitted && now-shown.Seen < int64(r.renewAfter()) {
		return Verdict{Standing: Later, Began: pass.Since}
	}
	return Verdict{Standing: Later, Began: pass.Since, Ticket: pass}
}

func (r *Room) admit(now int64, t Ticket) Verdict {
	if t.Due != 0 { // so that copies of the ticket make one visit
		r.passes.use(now, t.ID, false)
	}
	return Verdict{Standing: First, Ticket: Ticket{ID: t.ID, Admitted: true, Since: now, Seen: now}, place: t}
}

// wait puts a visitor in the line, until the time at which they are told to come back.
func (r *Room) wait(now int64, t Ticket, least time.Duration) Verdict {
	returning := t.Due != 0
	ahead := r.line.ahead(t.Since)
	estimate := r.pace.timeFor(ahead + 1)
	if promised := time.Duration(t.Turn - now); returning && promised > 0 {
		estimate = (estimate + promised) / 2 // which evens out the noise, and the instances' differences
	}
	pause := max(pauseFor(estimate, time.Duration(now-t.Since), ahead), least)
	t.Backlog = 0
	if r.messengers > 0 && least == soonest {
		r.messengers--
		t.Backlog = r.name
		pause = soonest
	}
	estimate = max(estimate, pause)
	// A visitor who reloads is always a little late. If that added up, they would be older than others at each turn.
	var late int64
	if returning {
		late = min(max(now-t.Due, 0), int64(soonest/4))
	}
	t.Due = now - late + int64(pause)
	t.Turn = now + int64(estimate)
	t.Rate = 0
	if r.inUse {
		t.Rate = float32(r.pace.steady())
	}

	r.line.add(now, t.Since, t.Due)
	r.needed = now
	if returning {
		r.returns.note(t.ID, t.Due)
	} else {
		r.counts.Queued++
	}
	return Verdict{Standing: Waiting, Ticket: t, RetryAfter: pause, Estimate: estimate}
}

// pauseFor returns how long a visitor is to stay away. That is well short of the estimate, which may be too long.
// Those who have just come are asked back soon, since many leave or keep no cookies, and are counted until then.
// A short line costs little to ask often, which keeps its order exact however fast it moves.
func pauseFor(estimate, waited time.Duration, ahead float64) time.Duration {
	root := time.Duration(math.Sqrt(estimate.Seconds()) * float64(time.Second))
	const eachAhead = 20 * time.Millisecond
	pause := min(estimate/4, root, time.Duration(ahead)*eachAhead, max(waited, 2*soonest), latest)
	// Chance spreads the returns of a crowd that came at once, and leaves no schedule that is luckier than another.
	pause -= rand.N(pause/2 + 1)
	return max(pause.Round(time.Second), soonest)
}

// An Outcome is how a request that passed has ended.
type Outcome uint8

// The outcomes.
const (
	Served   Outcome = iota // the site responded
	Shed                    // for lack of capacity, by the guard or further down
	Failed                  // it had an error or a timeout, or a breaker rejected it
	Declined                // a limit or a switch rejected it, or the client left: that says nothing of the site
)

// Done counts a request that has passed, and returns the final verdict: a visitor
// whose first request found no room is not admitted after all, and keeps their place.
func (r *Room) Done(now int64, v Verdict, outcome Outcome) Verdict {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(now)
	r.delay.end(time.Duration(now-v.arrived), outcome == Served)
	if !v.exempt && (outcome == Served || outcome == Failed) {
		r.outage.note(outcome == Failed)
	}
	// An outage begins no waiting, but a line must not drain into one.
	if outcome == Failed && r.inUse && r.outage.on() {
		return r.sendBack(now, v)
	}
	if outcome == Failed || outcome == Declined {
		r.countAdmission(v)
		return v
	}
	excused := r.background.note(outcome == Shed)
	if outcome == Served || excused {
		r.strays.noteServed()
		r.pace.noteServed(v.Standing == First)
		r.countAdmission(v)
		return v
	}
	if r.strays.noteShed() {
		r.needed = now
		if !r.inUse {
			r.pace.begin(r.pace.sustainable(), 0)
			r.setInUse(now, true, "requests were shed")
		}
	}
	if r.inUse {
		r.pace.noteShed(v.Standing == First)
	}
	return r.sendBack(now, v)
}

// sendBack returns the visitor of a First request to their place in the line, for twice as long at each try.
func (r *Room) sendBack(now int64, v Verdict) Verdict {
	switch {
	case v.Standing != First:
		return v
	case v.exempt:
		return Verdict{Standing: Exempt}
	case v.place.Tries >= mostTries:
		r.countAdmission(v)
		return v
	}
	r.passes.forget(v.place.ID)
	pause := soonest << v.place.Tries
	v.place.Tries++
	return r.wait(now, v.place, pause)
}

func (r *Room) countAdmission(v Verdict) {
	if v.Standing != First || v.place.Due == 0 {
		return
	}
	r.lastWait = max(time.Duration(v.Ticket.Since-v.place.Since), 0)
	r.counts.Admitted++
	r.counts.Waited += r.lastWait.Seconds()
}

// join takes up a line that another instance began, or this one before a restart.
func (r *Room) join(now int64, t Ticket) {
	r.pace.begin(float64(t.Rate), 1)
	r.listening = now + int64(soonest)
	r.setInUse(now, true, "visitors came back who had been told to wait")
}

func (r *Room) setInUse(now int64, inUse bool, evidence string) {
	r.inUse = inUse
	r.since = now
	r.needed = now
	r.evidence = evidence
	if r.config.OnChange != nil {
		r.config.OnChange(inUse, evidence)
	}
}

// advance does what time brings about.
func (r *Room) advance(now int64) {
	if r.ticked == 0 {
		r.ticked = now
		r.drained = now
	}
	elapsed := time.Duration(now - r.ticked)
	if elapsed < tickEvery {
		return
	}
	r.ticked = now
	r.pace.measure(elapsed)
	r.delay.measure(elapsed, r.inUse)
	r.strays.measure(elapsed)
	r.background.measure(elapsed, r.inUse)
	r.line.compact(now)
	backlog, queued := r.bulkheadBacklog(now)
	if backlog <= 1 || elapsed > soonest { // nothing is known of the time between
		r.drained = now
	}
	backlog = max(backlog, r.delay.backlog(r.pace.throughput))
	if !r.inUse {
		evidence := r.earlySign(now, queued && backlog > 1)
		if evidence == "" {
			return
		}
		r.pace.begin(r.pace.sustainable(), 0)
		r.setInUse(now, true, evidence)
	}
	r.messengers = 0
	if backlog > severe {
		r.messengers = messengersPerTick
	}
	// Admissions slow down before they stop, since each stop sends a wave through the steps of a visit.
	crowding := min(max(backlog-1, 0)/(severe-1), 1)
	if now < r.elsewhere {
		crowding = 1
	}
	if r.outage.on() {
		r.pace.hold(elapsed)
	} else {
		r.pace.steer(elapsed, crowding, r.line.total())
	}
	if r.line.total() == 0 && now-r.needed >= int64(linger) {
		r.line = line{}
		r.setInUse(now, false, "there is room for every visitor")
	}
}

// earlySign returns a reason to begin the waiting before anything is shed, if there is one.
// A bulkhead may hold a long queue first, and the visits that are admitted meanwhile all have to be served.
func (r *Room) earlySign(now int64, full bool) (evidence string) {
	const latencies, least = 5, 2 // a burst or a test of its limit is over sooner
	switch {
	case time.Duration(now-r.drained).Seconds() > max(latencies*r.delay.usual, least):
		return "the bulkhead's queue did not drain"
	case full && r.pace.admissions > surge*r.pace.sustainable():
		return "requests queued, and visits began much faster than they were served"
	}
	return ""
}

// bulkheadBacklog compares the bulkhead's queue with the longest that a site with room to spare would have.
// It also reports whether more calls are queued there than chance explains.
func (r *Room) bulkheadBacklog(now int64) (backlog float64, queued bool) {
	if r.config.Backlog == nil {
		return 0, false
	}
	const latencies = 2
	running, waiting := r.config.Backlog(now)
	return float64(waiting) / float64(latencies*running+byChance), waiting > byChance
}

// Counts run from when the room was made.
type Counts struct {
	// Queued counts the visitors who were told to wait, and Admitted those who got in after waiting.
	Queued, Admitted int64
	// Waited is the sum of the admitted visitors' waits, in seconds.
	Waited float64
}

// A Snapshot is a room's state at one moment. Only Counts is set while the room is not in use.
type Snapshot struct {
	Counts
	InUse    bool
	Since    int64
	Evidence string
	// Waiting is about how many visitors this instance has told to come back, and PerSecond how many it admits.
	Waiting   int64
	PerSecond float64
	// Estimate is the wait of a visitor who comes now, and LastWait was that of the last one admitted.
	Estimate, LastWait time.Duration
}

// Snapshot reports the state.
func (r *Room) Snapshot(now int64) Snapshot {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.advance(now)
	if !r.inUse {
		return Snapshot{Counts: r.counts}
	}
	return Snapshot{
		Counts: r.counts, InUse: true, Since: r.since, Evidence: r.evidence,
		Waiting: int64(r.line.total()), PerSecond: r.pace.admissions,
		Estimate: r.pace.timeFor(r.line.total()), LastWait: r.lastWait,
	}
}
