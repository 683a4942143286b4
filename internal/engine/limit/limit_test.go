package limit

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

// start is on the hour, so that every test's fixed windows begin there.
const start = 1_800_000_000 * int64(time.Second)

// A counter is one key of one table, with its time in the test's hands.
type counter struct {
	table *Table
	key   Key
	spec  *Spec
	now   int64
}

func newCounter(r Rule) *counter {
	if r.Burst == 0 {
		r.Burst = r.N
	}
	table := NewTable(1000, func() {})
	return &counter{table, table.Key("key"), NewSpec(r, start), start}
}

// Allow takes one permit as admission does: by the fast path, or else by Take.
func (t *Table) Allow(k Key, spec *Spec, now int64) bool {
	return t.Try(k, "", spec, 1, now) || Take([]Reservation{{Table: t, Key: k, Claim: Claim{Spec: spec, Cost: 1}}}, now)
}

func (c *counter) pass(d time.Duration) { c.now += int64(d) }

func (c *counter) take(cost int64, maxWait time.Duration) Reservation {
	reservations := []Reservation{{Table: c.table, Key: c.key, Claim: Claim{Spec: c.spec, Cost: cost, MaxWait: maxWait}}}
	Take(reservations, c.now)
	return reservations[0]
}

// drain takes permits until one is refused, and returns how many it got.
func (c *counter) drain() (n int64) {
	for c.table.Allow(c.key, c.spec, c.now) {
		n++
	}
	return n
}

func drawRule(t *rapid.T, kinds ...Kind) Rule {
	r := Rule{
		Kind: rapid.SampledFrom(kinds).Draw(t, "kind"),
		N:    rapid.Int64Range(1, 30).Draw(t, "n"),
		Per:  rapid.SampledFrom([]time.Duration{7 * time.Microsecond, time.Second, 30 * time.Second, 365 * 24 * time.Hour}).Draw(t, "per"),
	}
	if r.Burst = r.N; r.Kind == TokenBucket {
		r.Burst = rapid.Int64Range(1, 40).Draw(t, "burst")
	}
	return r
}

func allKinds() []Kind {
	return []Kind{TokenBucket, LeakyBucket, FixedWindow, SlidingWindow, SlidingLog}
}

func drawPause(t *rapid.T, r Rule) time.Duration {
	return time.Duration(rapid.Int64Range(0, int64(r.Per)/rapid.SampledFrom([]int64{2, 20, 200}).Draw(t, "scale")).Draw(t, "pause"))
}

// A model decides from the whole history, straight from the algorithm's promise.
type model struct {
	Rule
	given []entry
}

func (m *model) fits(at, cost int64) bool {
	sum := cost
	for i := len(m.given) - 1; i >= 0; i-- {
		g := m.given[i]
		switch {
		case !m.IsWindow():
			sum += g.n
			over := sum - m.Burst
			if m.Kind == LeakyBucket {
				over = sum - cost
			}
			earned := new(big.Int).Mul(big.NewInt(at-g.at), big.NewInt(m.N))
			if new(big.Int).Mul(big.NewInt(over), big.NewInt(int64(m.Per))).Cmp(earned) > 0 {
				return false
			}
		case m.Kind == FixedWindow && g.at/int64(m.Per) == at/int64(m.Per), m.Kind != FixedWindow && at-g.at < int64(m.Per):
			sum += g.n
		}
	}
	return !m.IsWindow() || sum <= m.N
}

// exact reports whether a bucket's sums fit a float64 exactly, so that it must agree with the model to the nanosecond.
func exact(r Rule) bool { return r.Per < time.Hour }

// rounding is how far from the model's instant a bucket that is not exact may admit a call.
const rounding = int64(10 * time.Microsecond)

func TestEveryAlgorithmDecidesAsItsModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := drawRule(t, allKinds()...)
		c, m := newCounter(rule), model{Rule: rule}
		late := model{Rule: rule} // a sliding window may hold permits a tenth longer
		late.Per += rule.Per / 10
		for range 80 {
			c.pass(drawPause(t, rule))
			cost := rapid.Int64Range(1, min(rule.Burst, 4)).Draw(t, "cost")
			got, want := c.take(cost, 0).Fits, m.fits(c.now, cost)
			if !exact(rule) && !rule.IsWindow() && m.fits(c.now+rounding, cost) && !m.fits(c.now-rounding, cost) {
				want = got
			}
			if late.given = m.given; got != want && (rule.Kind != SlidingWindow || got || late.fits(c.now, cost)) {
				t.Fatalf("admitted = %v, but the model says %v", got, want)
			}
			if got {
				m.given = append(m.given, entry{c.now, cost})
			}
		}
	})
}

func TestQueuedAndAbandonedTurnsKeepThePromiseAndTheirOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := drawRule(t, allKinds()...)
		rule.Per = min(rule.Per, time.Minute)
		c := newCounter(rule)
		var turns []Reservation
		for range 60 {
			c.pass(drawPause(t, rule) / 4)
			if i := rapid.IntRange(-20, 5).Draw(t, "abandon"); 0 <= i && i < len(turns) {
				if i = len(turns) - 1 - i; turns[i].At+int64(turns[i].Wait) > c.now {
					turns[i].Cancel(c.now)
					turns = append(turns[:i], turns[i+1:]...)
				}
			} else if a := c.take(rapid.Int64Range(1, min(rule.Burst, 3)).Draw(t, "cost"), 3*rule.Per); a.Fits {
				turns = append(turns, a)
			}
		}
		m := model{Rule: rule}
		for _, a := range turns {
			turn := a.At + int64(a.Wait)
			if n := len(m.given); n > 0 && turn < m.given[n-1].at {
				t.Fatalf("a call overtook one that was waiting")
			}
			slack := int64(0)
			if !rule.IsWindow() {
				slack = 2 // turns are rounded up to whole nanoseconds
			}
			if !m.fits(turn+slack, a.Cost) {
				t.Fatalf("the turn at %v breaks the promise", time.Duration(turn-start))
			}
			m.given = append(m.given, entry{turn, a.Cost})
		}
	})
}

func TestWhoeverWaitsAsToldIsAdmitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule := drawRule(t, allKinds()...)
		if rule.Kind == LeakyBucket && rapid.Bool().Draw(t, "warms") {
			rule.WarmUp = 3 * rule.Per
		}
		c := newCounter(rule)
		for range 40 {
			c.pass(drawPause(t, rule) - rule.Per/100) // some timestamps come out of order
			cost := rapid.Int64Range(1, rule.Burst).Draw(t, "cost")
			if a := c.take(cost, 0); !a.Fits {
				if c.pass(a.Wait); !c.take(cost, 0).Fits {
					t.Fatalf("refused again after waiting %v", a.Wait)
				}
			}
			if c.now-start > int64(100*365*24*time.Hour) {
				return
			}
		}
	})
}

func TestAlternatingTimestampsMintNothing(t *testing.T) {
	for _, kind := range allKinds() {
		c := newCounter(Rule{Kind: kind, N: 10, Per: time.Second})
		c.now = start + int64(10*time.Second)
		c.drain()
		for i := range 100 {
			if c.now = start + int64(9+i%2)*int64(time.Second); c.drain() != 0 {
				t.Fatalf("kind %d minted a permit", kind)
			}
		}
	}
}

func TestAwkwardRatesHoldWhenSaturated(t *testing.T) {
	for _, n := range []int64{1001, 1500, 65535, 80000} {
		c := newCounter(Rule{N: n, Per: time.Second})
		got := c.drain()
		for range 10_000 {
			c.pass(time.Millisecond)
			got += c.drain()
		}
		if got != 11*n {
			t.Errorf("%d/s admitted %d in 10 s, want %d", n, got, 11*n)
		}
	}
}

func TestArithmeticHoldsAtBothEndsAndAfterLongIdling(t *testing.T) {
	const year = 365 * 24 * time.Hour
	for _, kind := range allKinds() {
		for _, rule := range []Rule{{Kind: kind, N: 1, Per: year}, {Kind: kind, N: 1e9, Per: time.Second}} {
			c := newCounter(rule)
			for range 3 {
				if !c.take(rule.N, 0).Fits {
					t.Fatalf("%+v: refused a whole period's permits after idling", rule)
				}
				if a := c.take(rule.N, 0); a.Fits || a.Wait > rule.Per+time.Microsecond || kind != FixedWindow && a.Wait < rule.Per {
					t.Fatalf("%+v: second call: %+v", rule, a.Verdict)
				}
				c.pass(50 * year)
			}
		}
	}
}

func TestWarmUpFollowsGuavasCurve(t *testing.T) {
	c := newCounter(Rule{Kind: LeakyBucket, N: 2, Per: time.Second, WarmUp: 4 * time.Second})
	expect := func(waits ...float64) {
		t.Helper()
		for i, want := range waits {
			wait := c.take(1, time.Hour).Wait
			if c.pass(wait); math.Abs(wait.Seconds()-want) > 1e-6 {
				t.Fatalf("call %d waited %v, want %v s", i, wait, want)
			}
		}
	}
	expect(0, 1.375, 1.125, 0.875, 0.625, 0.5, 0.5, 0.5)
	c.pass(4500 * time.Millisecond)
	expect(0, 1.375, 1.125, 0.875, 0.625, 0.5, 0.5, 0.5)
	c.pass(2500 * time.Millisecond)
	expect(0, 0.5, 0.5, 0.5)
}

func TestASlidingWindowHasConstantMemory(t *testing.T) {
	c := newCounter(Rule{Kind: SlidingWindow, N: 1e6, Per: time.Second})
	for range 50_000 {
		c.pass(100 * time.Microsecond)
		c.take(1, 0)
	}
	if log := c.table.shard(c.key).find(uint64(c.key)).more.log; cap(log) > 32 {
		t.Errorf("the log has room for %d entries", cap(log))
	}
}

func TestChangingTheRuleKeepsWhatWasSpent(t *testing.T) {
	for _, from := range []Kind{TokenBucket, FixedWindow, SlidingWindow, SlidingLog} {
		for _, to := range []Kind{TokenBucket, FixedWindow, SlidingWindow, SlidingLog} {
			c := newCounter(Rule{Kind: from, N: 10, Per: time.Hour})
			c.drain()
			c.spec = NewSpec(Rule{Kind: to, N: 25, Per: time.Hour, Burst: 25}, c.now)
			if got := c.drain(); got != 15 {
				t.Errorf("kind %d to %d: %d left of 25 after 10 were spent", from, to, got)
			}
		}
	}
}

func TestALoweredRateShutsNobodyOutForLongerThanItsPeriod(t *testing.T) {
	for _, kind := range allKinds() {
		c := newCounter(Rule{Kind: kind, N: 10_000, Per: time.Second})
		c.take(10_000, 0)
		c.spec = NewSpec(Rule{Kind: kind, N: 10, Per: time.Second, Burst: 10}, c.now)
		if a := c.take(1, 0); a.Fits || a.Wait > time.Second {
			t.Errorf("kind %d: %+v", kind, a.Verdict)
		}
	}
}

func TestAWhollyAbandonedQueueCostsNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCounter(drawRule(t, allKinds()...))
		c.drain()
		before := c.take(1, 0).Wait
		queue := make([]Reservation, 12)
		for i := range queue {
			queue[i] = c.take(1, math.MaxInt64)
		}
		for _, a := range rapid.Permutation(queue).Draw(t, "order") {
			a.Cancel(c.now)
		}
		if after := c.take(1, 0).Wait; (after - before).Abs() > before/1e9+1 {
			t.Fatalf("the wait was %v, and is %v", before, after)
		}
	})
}

func TestAFloodFreesNoRefusedKeyAndLocksNobodyOut(t *testing.T) {
	for _, callsEach := range []int{1, 2} {
		for _, kind := range allKinds() {
			c := newCounter(Rule{Kind: kind, N: 1, Per: time.Hour})
			c.drain()
			for i := range 20_000 {
				c.pass(time.Microsecond)
				key := c.table.Key(strconv.Itoa(i))
				for call := range callsEach {
					if c.table.Allow(key, c.spec, c.now) != (call == 0) {
						t.Fatalf("kind %d: call %d of new key %d was misjudged", kind, call, i)
					}
				}
			}
			if keys, _, _ := c.table.Counts(); keys > 1000 || c.drain() != 0 {
				t.Errorf("kind %d: %d keys, or the refused key was freed", kind, keys)
			}
		}
	}
}

func TestKeysSurviveTheRemovalOfTheirNeighbours(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		table, spec := NewTable(1000, func() {}), NewSpec(Rule{N: 1, Per: time.Minute, Burst: 1}, start)
		taken, now := map[int]int64{}, start
		for range 400 {
			now += int64(rapid.IntRange(0, 2).Draw(t, "seconds")) * int64(time.Second)
			id := rapid.IntRange(0, 80).Draw(t, "key")
			if id == 0 {
				table.Sweep(now)
			}
			at, seen := taken[id]
			want := !seen || now-at >= int64(time.Minute)
			if table.Allow(table.Key(fmt.Sprint("k", id)), spec, now) != want {
				t.Fatalf("key %d: want %v", id, want)
			}
			if want {
				taken[id] = now
			}
		}
		if left := table.Sweep(now + int64(time.Minute)); left != 0 {
			t.Fatalf("%d keys are left", left)
		}
	})
}

func TestSharesAddUpToNoMoreThanTheRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rule, n := drawRule(t, allKinds()...), rapid.Int64Range(1, 50).Draw(t, "instances")
		part := rule.Share(n)
		whole, sum := float64(rule.N)/float64(rule.Per), float64(n*part.N)/float64(part.Per)
		if part.Burst < 1 || sum > whole*1.001 || sum < whole/2 {
			t.Fatalf("%+v in %d parts is %+v", rule, n, part)
		}
	})
}

func TestTopFindsTheHeavyKeyInAFloodAndForgetsIt(t *testing.T) {
	var top Top
	for i := range 10_000 {
		top.Add(Key(100+i), start, func() string { return "noise" })
		if i%5 == 0 {
			top.Add(1, start, func() string { return "heavy" })
		}
	}
	if got := top.List(1, start); got[0] != (Counted{"heavy", 2000}) {
		t.Errorf("top = %v", got)
	}
	if got := top.List(1, start+int64(time.Hour)); len(got) != 0 {
		t.Errorf("an hour later, top = %v", got)
	}
}

func TestTopCountsTheLastFiveMinutes(t *testing.T) {
	var top Top
	for minute, want := range []int64{1181, 1181, 1186, 1186, 1186, 5, 5} {
		now := start + int64(minute)*int64(time.Minute)
		for range map[int]int{0: 1181, 2: 5}[minute] {
			top.Add(1, now, func() string { return "key" })
		}
		if got := top.List(1, now); got[0].Count != want {
			t.Errorf("in minute %d, top = %v, want %d", minute, got, want)
		}
	}
}

func TestTheSharedCountersFastPathDecidesAsTheLockDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shared, locked := newCounter(drawRule(t, TokenBucket)), newCounter(Rule{N: 1, Per: 1})
		shared.key, locked.spec = 0, shared.spec
		for range 200 {
			rule := shared.spec.Rule
			pause := drawPause(t, rule) / 10 * time.Duration(rapid.IntRange(0, 2).Draw(t, "idle"))
			shared.pass(pause)
			locked.pass(pause)
			cost := rapid.Int64Range(1, min(rule.Burst, 3)).Draw(t, "cost")
			switch step := rapid.IntRange(0, 30).Draw(t, "step"); {
			case step == 30 && exact(rule):
				rule.N, rule.Burst = rule.N+1, rule.Burst+1
				shared.spec = NewSpec(rule, shared.now)
				locked.spec = shared.spec
			case step > 26:
				if got, want := shared.take(cost, rule.Per), locked.take(cost, rule.Per); got.Verdict != want.Verdict {
					t.Fatalf("got %+v, want %+v", got.Verdict, want.Verdict)
				}
			default:
				if got := shared.table.Try(0, "", shared.spec, cost, shared.now); got != locked.take(cost, 0).Fits {
					t.Fatalf("admitted = %v", got)
				}
			}
		}
		_, got, _ := shared.table.Counts()
		if _, want, _ := locked.table.Counts(); got != want {
			t.Fatalf("counted %d calls, want %d", got, want)
		}
	})
}

func TestTheSharedCounterIsExactUnderContentionAndLateTimestamps(t *testing.T) {
	const burst = 20_000
	c := newCounter(Rule{N: 1000, Per: time.Second, Burst: burst})
	c.table.Allow(0, c.spec, start)
	c.table.Allow(0, c.spec, start+int64(time.Hour)) // through the fast path, which keeps no time
	if !c.table.Allow(0, c.spec, start) {
		t.Fatal("a late timestamp was refused by a full bucket")
	}
	var all sync.WaitGroup
	for range 8 {
		all.Go(func() {
			for range burst {
				c.table.Allow(0, c.spec, start+int64(2*time.Hour))
			}
		})
	}
	all.Wait()
	if _, admitted, refused := c.table.Counts(); admitted != 3+burst || refused != 7*burst {
		t.Errorf("%d admitted and %d refused", admitted, refused)
	}
}
