package bulkhead

import (
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	low      = -1
	critical = 2
)

// A sim runs real Bulkheads between open-loop callers and a dependency with first-come workers,
// in simulated time. Its times are in units of the dependency's usual latency and its rates in
// shares of the usual capacity, so one scenario can run at every size and speed.
type sim struct {
	size     int
	unit     time.Duration
	deadline float64 // how long a caller waits; the dependency does abandoned work all the same
	timeout  float64 // the guard's, if not 0

	// The dependency. A scenario may change these as it goes.
	workers int
	work    func() float64
	bypass  func() (latency float64, outcome Outcome, ok bool) // responses that need no worker

	pausedUntil int64 // no response gets through before this

	rejects    bool               // it responds Overloaded at once when no worker is free
	tenant     string             // of the calls that are offered next
	tenantWork map[string]float64 // by how much a tenant's calls are slower
	overQuota  func(*call) bool   // calls that get Overloaded whatever the load
	cpu        *sharedCPU         // if set, calls share the workers' time instead of taking turns
	eventLoop  *eventLoop         // if set, it stands in for the workers

	fleet   []*instance // calls go to one at random
	b       *Bulkhead   // the first instance's
	rand    *rand.Rand
	now     int64
	events  events
	busy    int
	backlog []*call
	calls   []*call
	overdue int // how many calls' deadlines have passed
	peak    int // the most calls in flight
}

// An instance is a Bulkhead on a clock of its own.
type instance struct {
	*Bulkhead
	offset  int64
	waiting map[*line][]*call
	lines   []*line // those in waiting, in a fixed order
}

type call struct {
	in                *instance
	tenant            string
	priority          int
	sent, began, done int64
	waiter            *waiter
	slot              Slot
	running           bool
	served, refused   bool
	timedOut          bool
	then              func() // what its caller does once it has ended

	work    float64 // if not 0, in place of the dependency's usual work
	reading float64 // for how long its client keeps it open after the response
}

func newSim(size int, unit time.Duration, seed uint64) *sim {
	s := &sim{size: size, unit: unit, deadline: 20, workers: size, now: 1, rand: rand.New(rand.NewPCG(seed, uint64(size)))}
	s.work = func() float64 { return 1 }
	s.deploy(1, Config{Auto: true}, 0, 0)
	return s
}

// deploy replaces the fleet with instances whose clocks read from epoch to epoch plus skew.
func (s *sim) deploy(instances int, cfg Config, epoch int64, skew time.Duration) {
	s.fleet = nil
	for i := range instances {
		in := &instance{offset: epoch + int64(skew)*int64(i)/int64(max(instances-1, 1)), waiting: map[*line][]*call{}}
		in.Bulkhead = New(cfg, func() int64 { return s.now + in.offset })
		in.after = func(d time.Duration, do func()) { s.after(int64(d), func() { do(); s.wake(in) }) }
		s.fleet = append(s.fleet, in)
	}
	s.b = s.fleet[0].Bulkhead
}

func (s *sim) span(units float64) int64 { return int64(units * float64(s.unit)) }

func (s *sim) after(d int64, do func()) {
	s.events.count++
	s.events.push(event{at: s.now + d, order: s.events.count, do: do})
}

// run lets the given time pass.
func (s *sim) run(units float64) {
	end := s.now + s.span(units)
	for {
		next := end
		if s.events.Len() > 0 {
			next = min(next, s.events.list[0].at)
		}
		s.hangUpUntil(next)
		if s.events.Len() == 0 || s.events.list[0].at > end {
			s.now = end
			return
		}
		e := s.events.pop()
		s.now = e.at
		e.do()
	}
}

// hangUpUntil ends calls whose deadlines come by then, and before any event that doing so causes.
// Deadlines come in the order of sending, so keeping them out of the heap saves most of its work.
func (s *sim) hangUpUntil(then int64) {
	for ; s.overdue < len(s.calls); s.overdue++ {
		c := s.calls[s.overdue]
		at := c.sent + s.span(s.deadline)
		if at > then || s.events.Len() > 0 && at > s.events.list[0].at {
			return
		}
		s.now = at
		if c.waiter != nil {
			s.giveUp(c, context.Canceled)
		}
		s.end(c, Abandoned)
	}
}

// A spacing gives the gap to the next call, with a mean of 1.
type spacing func(*rand.Rand) float64

func evenly(*rand.Rand) float64     { return 1 }
func randomly(r *rand.Rand) float64 { return r.ExpFloat64() }

// offer sends calls at a share of the usual capacity, from now and for the given time.
func (s *sim) offer(priority int, share, units float64, gap spacing) {
	end, tenant := s.now+s.span(units), s.tenant
	var next func()
	next = func() {
		if s.now < end {
			s.sendAs(tenant, priority, nil)
			s.after(s.span(gap(s.rand)/share/float64(s.size)), next)
		}
	}
	s.after(0, next)
}

// pauseNowAndThen holds back all responses at random times, as a busy machine does.
func (s *sim) pauseNowAndThen(every, lasting float64) {
	s.after(s.span(every*s.rand.ExpFloat64()), func() {
		s.pausedUntil = s.now + s.span(2*lasting*s.rand.Float64())
		s.pauseNowAndThen(every, lasting)
	})
}

// loop starts callers that each send their next call as soon as the last has ended, for the given time.
func (s *sim) loop(callers int, units float64) {
	end := s.now + s.span(units)
	var next func()
	next = func() {
		if s.now < end {
			s.sendAs("", 0, next)
		}
	}
	for range callers {
		s.after(0, next)
	}
}

func (s *sim) send(priority int) { s.sendAs("", priority, nil) }

func (s *sim) sendAs(tenant string, priority int, then func()) {
	s.sendCall(&call{tenant: tenant, priority: priority, then: then})
}

func (s *sim) sendCall(c *call) {
	in := s.fleet[0]
	if len(s.fleet) > 1 {
		in = s.fleet[s.rand.IntN(len(s.fleet))]
	}
	c.in, c.sent = in, s.now
	s.calls = append(s.calls, c)
	tenant, priority := c.tenant, c.priority
	if !in.fair {
		tenant = ""
	}
	slot, w, err := in.arrive(context.Background(), in.clock(), tenant, func(context.Context) int { return priority })
	switch {
	case err != nil:
		c.refused = true
		s.ended(c)
	case w == nil:
		s.begin(c, slot)
	default:
		if _, known := in.waiting[w.line]; !known {
			in.lines = append(in.lines, w.line)
			slices.SortStableFunc(in.lines, func(a, b *line) int { return b.class - a.class })
		}
		c.waiter, in.waiting[w.line] = w, append(in.waiting[w.line], c)
		if w.place != nil && int64(w.waitLimit) < s.span(s.deadline) {
			s.timeOut(c, w.waitLimit)
		}
	}
	s.wake(in)
}

func (s *sim) timeOut(c *call, wait time.Duration) {
	s.after(int64(wait), func() {
		s.giveUp(c, ErrFull)
		if c.waiter != nil {
			s.timeOut(c, c.waiter.askAgainIn(s.now+c.in.offset))
		}
	})
}

func (s *sim) giveUp(c *call, err error) {
	if c.waiter != nil {
		c.in.giveUp(c.waiter, c.in.clock(), err)
		s.wake(c.in)
	}
}

// wake does what the goroutines of the calls whose wait is over would do.
func (s *sim) wake(in *instance) {
	for _, l := range in.lines {
		calls := in.waiting[l]
		for len(calls) > 0 {
			c := calls[0]
			if c.waiter.place == nil {
				calls = calls[1:]
			} else if c = calls[len(calls)-1]; c.waiter.place == nil {
				calls = calls[:len(calls)-1]
			} else {
				break
			}
			w := c.waiter
			if c.waiter, c.refused = nil, w.err != nil; !c.refused {
				s.begin(c, w.slot)
			} else {
				s.ended(c)
			}
		}
		in.waiting[l] = calls
	}
}

func (s *sim) begin(c *call, slot Slot) {
	c.slot, c.began, c.running = slot, s.now, true
	s.peak = max(s.peak, int(c.in.inUse.Load()))
	if s.timeout > 0 {
		s.after(s.span(s.timeout), func() { s.end(c, TimedOut) })
	}
	if s.bypass != nil {
		if latency, outcome, ok := s.bypass(); ok {
			s.after(s.span(latency), func() { s.end(c, outcome) })
			return
		}
	}
	if s.rejects && s.busy >= s.workers || s.overQuota != nil && s.overQuota(c) {
		s.after(s.span(0.02), func() { s.end(c, Overloaded) })
		return
	}
	if s.cpu != nil {
		s.cpu.start(s, c)
		return
	}
	if s.eventLoop != nil {
		s.eventLoop.start(s, c)
		return
	}
	s.backlog = append(s.backlog, c)
	s.serve()
}

func (s *sim) workOf(c *call) float64 {
	if c.work > 0 {
		return c.work
	}
	return s.work() * cmp.Or(s.tenantWork[c.tenant], 1)
}

func (s *sim) serve() {
	for s.busy < s.workers && len(s.backlog) > 0 {
		c := s.backlog[0]
		s.backlog = s.backlog[1:]
		s.busy++
		s.after(s.span(s.workOf(c)), func() {
			s.busy--
			s.serve()
			s.respond(c)
		})
	}
}

func (s *sim) respond(c *call) {
	switch {
	case s.now < s.pausedUntil:
		s.after(s.pausedUntil-s.now, func() { s.end(c, Succeeded) })
	case c.reading > 0 && c.running:
		s.readSlowly(c)
	default:
		s.end(c, Succeeded)
	}
}

// readSlowly keeps a call open for its client. That time counts neither as latency nor toward the timeout.
func (s *sim) readSlowly(c *call) {
	latency := time.Duration(s.now - c.began)
	c.running, c.done, c.served = false, s.now, true
	c.in.Pause(c.slot)
	s.after(s.span(c.reading), func() {
		c.in.Resume(c.slot)
		c.in.Leave(c.slot, c.in.clock(), latency, Succeeded)
		s.wake(c.in)
	})
}

func (s *sim) end(c *call, outcome Outcome) {
	if c.running {
		c.running, c.done, c.served = false, s.now, outcome == Succeeded
		c.timedOut = outcome == TimedOut
		c.in.Leave(c.slot, c.in.clock(), time.Duration(s.now-c.began), outcome)
		s.wake(c.in)
		s.ended(c)
	}
}

// A sharedCPU runs all its calls at once, each more slowly once there are more calls than workers.
type sharedCPU struct {
	progress int64 // the work that a call would have had, had it run from the start
	updated  int64
	ends     events // by progress
	plans    int
}

func (p *sharedCPU) slowdown(s *sim) float64 { return max(float64(p.ends.Len())/float64(s.workers), 1) }

func (p *sharedCPU) advance(s *sim) {
	p.progress += int64(float64(s.now-p.updated) / p.slowdown(s))
	p.updated = s.now
}

func (p *sharedCPU) start(s *sim, c *call) {
	p.advance(s)
	p.ends.push(event{at: p.progress + s.span(s.workOf(c)), do: func() { s.respond(c) }})
	p.planNextEnd(s)
}

func (p *sharedCPU) planNextEnd(s *sim) {
	p.plans++
	if p.ends.Len() == 0 {
		return
	}
	plan, left := p.plans, max(p.ends.list[0].at-p.progress, 0)
	s.after(int64(float64(left)*p.slowdown(s)), func() {
		if plan == p.plans {
			p.advance(s)
			ended := p.ends.pop()
			p.planNextEnd(s)
			ended.do()
		}
	})
}

func (s *sim) ended(c *call) {
	if c.then != nil {
		s.after(s.span(0.1), c.then)
	}
}

// stats holds the outcomes of the calls of one priority that were sent during some span.
type stats struct {
	served, refused float64 // shares of those sent
	rate            float64 // responses given during the span, as a share of the usual capacity
	p50, p99        float64 // from the time of sending
}

func (s *sim) stats(priority int, from, until float64) stats {
	return s.statsOf(func(c *call) bool { return c.priority == priority }, from, until)
}

func (s *sim) statsOf(counts func(*call) bool, from, until float64) stats {
	var sent, refused, completed float64
	var latencies []float64
	for _, c := range s.calls {
		if counts(c) && c.served && c.done >= s.span(from) && c.done < s.span(until) {
			completed++
		}
		if !counts(c) || c.sent < s.span(from) || c.sent >= s.span(until) {
			continue
		}
		sent++
		if c.refused {
			refused++
		}
		if c.served {
			latencies = append(latencies, float64(c.done-c.sent)/float64(s.unit))
		}
	}
	served := float64(len(latencies))
	t := stats{served: served / sent, refused: refused / sent, rate: completed / (until - from) / float64(s.size), p50: math.Inf(1), p99: math.Inf(1)}
	if slices.Sort(latencies); served > 0 {
		t.p50, t.p99 = latencies[len(latencies)/2], latencies[len(latencies)*99/100]
	}
	return t
}

type event struct {
	at, order int64
	do        func()
}

func (e event) before(o event) bool { return e.at < o.at || e.at == o.at && e.order < o.order }

// events is a binary heap. Unlike container/heap, it allocates nothing for each event.
type events struct {
	list  []event
	count int64
}

func (e *events) Len() int { return len(e.list) }

func (e *events) push(added event) {
	i := len(e.list)
	e.list = append(e.list, added)
	for ; i > 0 && added.before(e.list[(i-1)/2]); i = (i - 1) / 2 {
		e.list[i] = e.list[(i-1)/2]
	}
	e.list[i] = added
}

func (e *events) pop() event {
	first, n := e.list[0], len(e.list)-1
	last, i := e.list[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && e.list[child+1].before(e.list[child]) {
			child++
		}
		if !e.list[child].before(last) {
			break
		}
		e.list[i], i = e.list[child], child
	}
	e.list[i], e.list = last, e.list[:n]
	return first
}
