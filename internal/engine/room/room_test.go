package room

import (
	"math"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"
)

// A door is a room with a clock, in front of a bulkhead whose queue the test sets.
type door struct {
	*Room
	now    int64
	queued int
}

func newDoor(now int64) *door {
	d := &door{Room: New(), now: now}
	d.Configure(Config{Idle: time.Minute, Backlog: func(int64) (int, int) { return 1, d.queued }})
	return d
}

const epoch = int64(1_800_000_000 * time.Second)

// request is served at once if it may pass.
func (d *door) request(t Ticket) Verdict {
	v := d.Arrive(d.now, t, false)
	if v.Standing == Waiting {
		return v
	}
	return d.Done(d.now, v, Served)
}

// fill sheds requests until the room is in use, and keeps the site full. It returns a newcomer's verdict.
func (d *door) fill() Verdict {
	d.queued = 1000
	newcomer := d.Arrive(d.now, Ticket{}, false)
	for !d.Snapshot(d.now).InUse {
		d.Done(d.now, d.Arrive(d.now, Ticket{}, true), Shed)
	}
	return d.Done(d.now, newcomer, Shed)
}

func (d *door) pass(time time.Duration) {
	for end := d.now + int64(time); d.now < end; {
		d.now = min(d.now+int64(tickEvery), end)
		d.Snapshot(d.now)
	}
}

func TestAVisitorStaysAdmittedUntilIdle(t *testing.T) {
	d := newDoor(epoch)
	pass := d.request(Ticket{}).Ticket
	d.fill()
	for range 5 {
		d = newDoor(d.now + int64(59*time.Second)) // each time on an instance that has not seen it
		d.fill()
		v := d.request(pass)
		if v.Standing != Later || v.Began != epoch {
			t.Fatalf("got %+v", v)
		}
		pass = v.Ticket
	}
	d.now += int64(67 * time.Second)
	d.fill()
	if v := d.request(pass); v.Standing != Waiting || v.Ticket.Since != d.now {
		t.Errorf("an idle visitor is not a newcomer: %+v", v)
	}
}

func TestComingBackEarlyChangesNothing(t *testing.T) {
	d := newDoor(epoch)
	first := d.fill().Ticket
	d.pass(time.Second)
	second := d.request(first).Ticket
	before := d.Snapshot(d.now).Waiting
	for _, ticket := range []Ticket{second, first} {
		for range 100 {
			v := d.request(ticket)
			if v.Standing != Waiting || v.Ticket.ID != 0 || d.now+int64(v.RetryAfter) != second.Due {
				t.Fatalf("got %+v", v)
			}
		}
	}
	if after := d.Snapshot(d.now).Waiting; after != before {
		t.Errorf("the line grew from %d to %d", before, after)
	}
}

// drain has the visitors come back when they are told to, and returns the order in which they get in.
func drain(d *door, tickets []Ticket) (order []int) {
	for ; len(order) < len(tickets) && d.now < epoch+int64(time.Hour); d.now += int64(10 * time.Millisecond) {
		for i := len(tickets) - 1; i >= 0; i-- { // the last to arrive tries first
			if tickets[i].Admitted || tickets[i].Due > d.now {
				continue
			}
			tickets[i] = d.request(tickets[i]).Ticket
			if tickets[i].Admitted {
				order = append(order, i)
			}
		}
	}
	return order
}

func TestVisitorsGetInInOrderOfArrivalAlsoAfterARestart(t *testing.T) {
	for _, restart := range []bool{false, true} {
		d := newDoor(epoch)
		tickets := []Ticket{d.fill().Ticket}
		for range 99 {
			d.now += int64(5 * time.Millisecond)
			tickets = append(tickets, d.request(Ticket{}).Ticket)
		}
		d.queued = 0
		if restart {
			d = newDoor(d.now)
		}
		order := drain(d, tickets)
		if len(order) != len(tickets) {
			t.Fatalf("restart %v: %d got in", restart, len(order))
		}
		// Those who are admitted within a second or two of each other may swap.
		for place, visitor := range order {
			if math.Abs(float64(place-visitor)) > 20 {
				t.Fatalf("restart %v: the order is %v", restart, order)
			}
		}
		d.pass(linger + latest)
		if s := d.Snapshot(d.now); s.InUse || s.Admitted != 100 || s.Waited <= 0 {
			t.Errorf("restart %v: afterwards it is %+v", restart, s)
		}
	}
}

func TestAMillionVisitorsTakeNoMemoryEach(t *testing.T) {
	heap := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	before := heap()
	d := newDoor(epoch)
	d.fill()
	const visitors = 1_000_000
	for range visitors {
		d.now += int64(time.Microsecond)
		d.request(Ticket{})
	}
	if grown := heap() - before; grown > 1<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}
	if waiting := d.Snapshot(d.now).Waiting; waiting < visitors*0.95 || waiting > visitors+1 {
		t.Errorf("%d are waiting", waiting)
	}
}

func TestTheLineAgreesWithAListOfEveryVisitor(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var l line
	var all []group
	for range 50_000 {
		g := group{arrived: random.Int64N(1e9), due: 1 + random.Int64N(100)}
		all = append(all, g)
		l.add(0, g.arrived, g.due)
	}
	const now = 40
	l.compact(now)
	for _, arrived := range []int64{1e5, 1e6, 1e7, 1e8, 1e9} {
		want := 0.0
		for _, g := range all {
			if g.arrived < arrived && g.due > now {
				want++
			}
		}
		if got := l.ahead(arrived); math.Abs(got-want) > want/5 {
			t.Errorf("ahead of %d are %.0f, not %.0f", arrived, want, got)
		}
	}
}

func TestACopiedTicketAdmitsNoCrowdButHeavyPagesLoad(t *testing.T) {
	served := func(d *door, ticket Ticket, requests int) (n int) {
		for range requests {
			if d.request(ticket).Standing != Waiting {
				n++
			}
		}
		return n
	}
	d := newDoor(epoch)
	pass := d.request(Ticket{}).Ticket
	if n := served(d, d.request(Ticket{}).Ticket, 1000); n != 1000 {
		t.Errorf("off-peak, %d of 1000 were served", n)
	}
	place := d.fill().Ticket
	d.queued = 0
	d.pass(3 * time.Second)
	for name, ticket := range map[string]Ticket{"pass": pass, "place in the line": place} {
		if n := served(d, ticket, 1000); n == 0 || n > leastAllowance*6 {
			t.Errorf("1000 copies of a %s had %d served", name, n)
		}
	}

	d = newDoor(epoch)
	for range 5 {
		served(d, d.request(Ticket{}).Ticket, 150)
	}
	pass = d.request(Ticket{}).Ticket
	d.fill()
	if n := served(d, pass, 300); n != 300 {
		t.Errorf("where a page takes 150 requests, %d of 300 were served", n)
	}
}

func TestHeavyUseOffPeakDoesNotShutAVisitorOut(t *testing.T) {
	d := newDoor(epoch)
	pass := d.request(Ticket{}).Ticket
	for range 5000 {
		d.request(pass)
	}
	d.fill()
	told := d.request(pass)
	d.pass(told.RetryAfter)
	if v := d.request(pass); told.Standing != Waiting || v.Standing != Later {
		t.Errorf("it was told %+v, and then %+v", told, v)
	}
}

func TestStraySheddingMakesNobodyElseWait(t *testing.T) {
	for _, c := range []struct{ perSecond, oneIn int }{{2, 20}, {20, 100}, {500, 100}} {
		doors := []*door{newDoor(epoch), newDoor(epoch)}
		returning := map[int]Ticket{} // by the request that brings it
		for n := range 120 * c.perSecond {
			d := doors[n%2]
			d.now = epoch + int64(n)*int64(time.Second)/int64(c.perSecond)
			v := d.Arrive(d.now, returning[n], false)
			if v.Standing == Waiting {
				t.Fatalf("%+v: request %d had to wait", c, n)
			}
			if n%c.oneIn != 0 {
				d.Done(d.now, v, Served)
				continue
			}
			v = d.Done(d.now, v, Shed)
			if v.Standing != Waiting || v.RetryAfter != soonest {
				t.Fatalf("%+v: the one that was shed got %+v", c, v)
			}
			returning[n+c.perSecond+1] = v.Ticket // to the other instance
		}
	}
}

func TestABacklogOnOneInstanceStopsTheOthers(t *testing.T) {
	full, other := newDoor(epoch), newDoor(epoch)
	full.fill()
	other.fill()
	other.queued = 0
	full.pass(5 * time.Second)
	other.pass(5 * time.Second)
	messenger := full.request(Ticket{}).Ticket
	other.pass(time.Second)
	other.request(messenger)
	other.pass(tickEvery)
	if v := other.request(Ticket{}); v.Standing != Waiting {
		t.Errorf("got %+v", v)
	}
	other.pass(5 * time.Second)
	if v := other.request(Ticket{}); v.Standing != First {
		t.Errorf("old news still holds: %+v", v)
	}
}

func TestOneBrokenPageDoesNotCloseTheSite(t *testing.T) {
	d := newDoor(epoch)
	const steps, pause = 5, 20 // in arrivals, of which there are ten a second
	random := rand.New(rand.NewPCG(1, 2))
	var visitors []Ticket
	lastWait := 0
	for n := range 3000 {
		d.now += int64(100 * time.Millisecond)
		v := d.request(Ticket{})
		visitors = append(visitors, v.Ticket)
		if v.Standing == Waiting {
			lastWait = n
		}
		for step := 1; step < steps && n >= step*pause; step++ {
			if pass := visitors[n-step*pause]; pass.Admitted {
				outcome := Served
				if random.IntN(10) == 0 {
					outcome = Shed
				}
				d.Done(d.now, d.Arrive(d.now, pass, false), outcome)
			}
		}
	}
	if lastWait == 0 || lastWait > 900 {
		t.Errorf("the last visitor had to wait after %d s", lastWait/10)
	}
}

func TestOnlyTheSameKeyAndRoomAcceptAToken(t *testing.T) {
	key := []byte("0123456789abcdef")
	keys := [][]byte{[]byte("a newer key"), key}
	place := Ticket{ID: 7, Since: epoch, Due: epoch + 1, Turn: epoch + 2, Rate: 1.5, Backlog: 3}
	for _, want := range []Ticket{place, {ID: 8, Due: epoch, Tries: mostTries}, {ID: 9, Admitted: true, Since: epoch, Seen: epoch + 1}} {
		if got, ok := Verify(want.Sign(key, "shop"), "shop", keys); !ok || got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	token := place.Sign(key, "shop")
	if token != "AQAAAAAAAAAABxj64naTtAAAGPridpO0AAEY-uJ2k7QAAj_AAAAAA-lPsZAQqhSIj858B-_JQ2s" {
		t.Errorf("the format has changed, so an upgrade would send everybody to the back: %s", token)
	}
	bad := []string{
		"", token[1:], token + "A", strings.Repeat(token, 1000), strings.Repeat("\n", len(token)),
		place.Sign(key, "blog"), place.Sign([]byte("another key"), "shop"),
	}
	for i := range token {
		bad = append(bad, token[:i]+string("AB"[strings.Count(token[i:i+1], "A")])+token[i+1:])
	}
	for _, token := range bad {
		if _, ok := Verify(token, "shop", keys); ok {
			t.Errorf("%.100q was accepted", token)
		}
	}
}

func TestAfterASurgeTheWaitingEndsOnEveryInstance(t *testing.T) {
	for _, keepsCookies := range []bool{true, false} {
		for _, gap := range []time.Duration{10 * time.Millisecond, time.Second} {
			doors := []*door{newDoor(epoch), newDoor(epoch), newDoor(epoch)}
			waiting := []Ticket{doors[0].fill().Ticket}
			doors[0].queued = 0
			random := rand.New(rand.NewPCG(1, 2))
			var lastWait time.Duration
			for at := time.Duration(0); at < 3*time.Minute; at += time.Duration(random.Int64N(int64(2 * gap))) {
				var still []Ticket
				for _, ticket := range append(waiting, Ticket{}) {
					d := doors[random.IntN(len(doors))]
					d.now = epoch + int64(at)
					if ticket.Due > d.now {
						still = append(still, ticket)
					} else if v := d.request(ticket); v.Standing == Waiting {
						lastWait = at
						if keepsCookies {
							still = append(still, v.Ticket)
						}
					}
				}
				waiting = still
			}
			if lastWait > 2*linger {
				t.Errorf("cookies %v, a visitor every %v: one had to wait after %v", keepsCookies, gap, lastWait)
			}
		}
	}
}

func TestAQueueBeginsTheWaitingAtOnceOnlyIfVisitsSurge(t *testing.T) {
	for newcomers, want := range map[int]bool{1: false, 10: true} {
		d := newDoor(epoch)
		const laterSteps = 9
		tick := func(newcomers int) {
			var pass Ticket
			for range newcomers {
				pass = d.request(Ticket{}).Ticket
			}
			for range laterSteps {
				d.request(pass)
			}
			d.pass(tickEvery)
		}
		for range 3000 {
			tick(1)
		}
		for range 50 {
			tick(newcomers)
		}
		if d.Snapshot(d.now).InUse {
			t.Fatal("visitors wait though nothing is queued")
		}
		d.queued = 50
		tick(newcomers)
		if got := d.Snapshot(d.now).InUse; got != want {
			t.Errorf("with %d newcomers in each tick, whether the room is in use is %t", newcomers, got)
		}
	}
}
