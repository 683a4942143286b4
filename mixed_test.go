package fusebox_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/fusebox/fusebox"
)

const (
	mixedBurst = 5
	// mixedDelay is more than can pass between a call's charge and its start, in queues and drills.
	mixedDelay = 250 * time.Millisecond
)

var mixedTenants = []string{"", "a", "b", "c", "d", "e"}

func oneOf[T any](draw *rand.Rand, choices ...T) T { return choices[draw.IntN(len(choices))] }

func millis(draw *rand.Rand, choices ...int) time.Duration {
	return time.Duration(oneOf(draw, choices...)) * time.Millisecond
}

// bulkheads are the forms that a run's reloads choose from, and the most that any of them lets run.
type bulkheads struct {
	forms           []string
	most, mostByKey int // zero for no bound
}

var mixedBulkheads = []bulkheads{
	{most: 4, forms: []string{
		"bulkhead: {max: 4, queue: 4, max_wait: 50ms},",
		"bulkhead: {max: 4, queue: 0},",
		"bulkhead: {max: 2, queue: 20, max_wait: 50ms},",
	}},
	{most: 6, mostByKey: 2, forms: []string{
		"bulkhead: {max: 6, by: tenant, max_per_key: 2},",
		"bulkhead: {max: 3, by: tenant, max_per_key: 1, queue: 5, max_wait: 50ms},",
	}},
	{forms: []string{
		"",
		"bulkhead: {max: auto},",
		"bulkhead: {max: 4, queue: 4, max_wait: 50ms},",
		"bulkhead: {max: 6, by: tenant, max_per_key: 2},",
	}},
}

// A mixedRun makes calls of every kind while it reloads and overrides their rules, and notes what really ran.
type mixedRun struct {
	*rig
	rate      int // the highest that any of its rules has, a second
	bulkheads bulkheads
	guard     fusebox.Guard
	pool      fusebox.Pool
	calls     atomic.Int64

	mu           sync.Mutex
	running      int
	runningByKey map[string]int
	sentAt       map[string][]time.Time
	bannedUntil  map[string]*time.Time
}

func (m *mixedRun) rules(draw *rand.Rand) string {
	limit := fmt.Sprintf("{rate: %d/s, burst: %d, by: tenant, max_wait: 20ms}", m.rate/oneOf(draw, 1, 1, 2), mixedBurst)
	return fmt.Sprintf("{limits: {l: %s}, guards: {g: {limits: [l], timeout: 80ms, %s %s %s %s %s}}}", limit,
		oneOf(draw, "",
			"breaker: {consecutive: 3, open_for: 30ms, ramp_up: 100ms},",
			"breaker: {consecutive: 2, open_for: 30ms, slow_after: 40ms, by: tenant, max_keys: 3},"),
		oneOf(draw, m.bulkheads.forms...),
		oneOf(draw, "", "retry: {attempts: 3, backoff: 2ms, budget: none},"),
		oneOf(draw, "", "hedge: {after: 10ms, budget: 100%},"),
		oneOf(draw, "", "obey_retry_after: 20ms,"))
}

// handles are the guard and the pool that a call may use: pinned, or following reloads.
type handles struct {
	guard fusebox.Guard
	pool  fusebox.Pool
}

// call makes one call of any kind, which may make another within it.
func (m *mixedRun) call(ctx context.Context, via handles, seed uint64, depth int) error {
	m.calls.Add(1)
	draw := rand.New(rand.NewPCG(seed, 0))
	tenant := oneOf(draw, mixedTenants...)
	guard, pool := via.guard.By("tenant", tenant), via.pool.By("tenant", tenant)
	idempotent := draw.IntN(3) > 0
	if idempotent {
		guard, pool = guard.Idempotent(), pool.Idempotent()
	}
	detached := draw.IntN(5) == 0
	ban := m.banOf(tenant)

	var sent, runs atomic.Uint64
	get := func(ctx context.Context) (int, error) {
		draw := rand.New(rand.NewPCG(seed, runs.Add(1)))
		if draw.IntN(8) == 0 {
			return 0, fusebox.Unsent(errDown)
		}
		if sent.Add(1) > 1 && !idempotent {
			m.t.Error("a call that is not idempotent was sent twice")
		}
		m.noteSent(tenant, ban)
		if depth < 2 && draw.IntN(4) == 0 {
			return 0, m.call(ctx, via, draw.Uint64(), depth+1)
		}
		if detached {
			ctx = context.WithoutCancel(ctx)
		}
		return 0, m.work(ctx, draw, tenant)
	}
	if detached {
		get = fusebox.Detach(get)
	}
	do := func(ctx context.Context) error {
		_, err := get(ctx)
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(millis(draw, 10, 50, 1000, 1000), cancel).Stop()
	switch draw.IntN(5) {
	case 0:
		return guard.Do(ctx, do)
	case 1:
		return pool.Do(ctx, func(ctx context.Context, _ string) error { return do(ctx) })
	case 2:
		_, err := fusebox.Hedged(ctx, guard, get)
		return err
	}
	permit, err := oneOf(draw, guard.Acquire, pool.Acquire)(ctx)
	if err != nil {
		return err
	}
	return usePermit(draw, permit, do)
}

// usePermit hedges, pauses and retries a permit, as an adapter might.
func usePermit(draw *rand.Rand, p fusebox.Permit, do func(context.Context) error) (err error) {
	var hedge sync.WaitGroup
	first := p
	hedge.Go(func() {
		if second, ok := first.Hedge(); ok {
			second.Done(do(second.Context()))
		}
	})
	for again := true; again; p, again = p.Retry(err) {
		oneOf(draw, p.Pause, p.Resume, p.Resume, p.Resume, p.Established)()
		err = do(p.Context())
		hedge.Wait()
	}
	return fusebox.Permanent(err) // it may be marked as unsent
}

// work is what the dependency sees, so it is what a bulkhead must bound.
func (m *mixedRun) work(ctx context.Context, draw *rand.Rand, tenant string) error {
	m.noteRunning(tenant, 1)
	defer m.noteRunning(tenant, -1)
	err := oneOf(draw, nil, nil, nil, nil, errDown,
		fusebox.Overloaded(errDown), fusebox.RetryAfter(errDown, 5*time.Millisecond), fusebox.Benign(errNotFound))
	return taking(millis(draw, 0, 1, 10, 30, 200), err)(ctx)
}

func (m *mixedRun) noteRunning(tenant string, change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.running += change
	m.runningByKey[tenant] += change
	if most := m.bulkheads.most; most > 0 && m.running > most {
		m.t.Errorf("%d functions run at once, under a max of %d", m.running, most)
	}
	if most := m.bulkheads.mostByKey; most > 0 && m.runningByKey[tenant] > most {
		m.t.Errorf("%d functions of %q run at once, under a max_per_key of %d", m.runningByKey[tenant], tenant, most)
	}
}

// noteSent is given the end of the ban that the tenant had when the call began, if it had one.
func (m *mixedRun) noteSent(tenant string, bannedUntil *time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sentAt[tenant] = append(m.sentAt[tenant], time.Now())
	if bannedUntil != nil && time.Now().Before(*bannedUntil) {
		m.t.Errorf("a call of %q ran while it was banned", tenant)
	}
}

func (m *mixedRun) banOf(tenant string) *time.Time {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.bannedUntil[tenant]
}

// toggleBan bans a tenant for longer than the run lasts, or undoes its ban.
func (m *mixedRun) toggleBan(tenant string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	ban := fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: tenant}
	if until := m.bannedUntil[tenant]; until != nil {
		*until = time.Now()
		delete(m.bannedUntil, tenant)
		must(m.t, m.Undo(m.t.Context(), ban))
		return
	}
	ban.Rate = fusebox.Rate{Per: time.Second}
	m.bannedUntil[tenant] = new(m.override(ban).Until)
}

// overrideBriefly runs a drill, holds a breaker, or lowers the limit.
func (m *mixedRun) overrideBriefly(draw *rand.Rand) {
	state := oneOf(draw, fusebox.Open, fusebox.Closed)
	o := oneOf(draw,
		fusebox.Override{Kind: fusebox.KindFault, Name: "g", Share: 0.5},
		fusebox.Override{Kind: fusebox.KindFault, Name: "g", Delay: 20 * time.Millisecond},
		fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: state, Key: oneOf(draw, "", "a")},
		fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Rate: fusebox.Rate{N: 5, Per: time.Second}})
	o.Until = time.Now().Add(100 * time.Millisecond)
	m.override(o)
}

// play makes the calls and the changes, and returns all the handles that it used.
func (m *mixedRun) play(draw *rand.Rand) []handles {
	following := handles{m.guard, m.pool}
	used := []handles{following, {m.guard.Pin(), m.pool.Pin()}}
	var calls sync.WaitGroup
	for range 300 {
		switch draw.IntN(60) {
		case 0:
			m.reload(m.rules(draw))
			used = append(used, handles{m.guard.Pin(), m.pool.Pin()})
		case 1:
			m.pool.SetReplicas(oneOf(draw, []string{"a"}, []string{"a", "b", "c"}))
		case 2:
			m.overrideBriefly(draw)
		case 3:
			m.toggleBan(oneOf(draw, "a", "b"))
		}
		via, seed := oneOf(draw, following, oneOf(draw, used...)), draw.Uint64()
		calls.Go(func() { m.call(m.t.Context(), via, seed, 0) })
		time.Sleep(millis(draw, 0, 1, 10))
	}
	calls.Wait()
	for tenant := range m.bannedUntil {
		m.toggleBan(tenant)
	}
	time.Sleep(10 * time.Second) // for detached functions, lost hedges and open breakers
	return used
}

func (m *mixedRun) checkTheLimitHeld() {
	for tenant, times := range m.sentAt {
		for first := range times {
			for last := first; last < len(times); last++ {
				span := times[last].Sub(times[first])
				allowed := mixedBurst + float64(m.rate)*(span+mixedDelay).Seconds()
				if n := last - first + 1; float64(n) > allowed {
					m.t.Fatalf("%q sent %d calls in %v, under %d/s", tenant, n, span, m.rate)
				}
			}
		}
	}
}

func (m *mixedRun) checkEachCallWasCountedOnce() {
	n := m.rig.guard("g").Outcomes
	equal(m.t, n.Success+n.Failure+n.Timeout+n.Neutral+n.Limited+n.Open+n.Full+n.Degraded, m.calls.Load())
}

func (m *mixedRun) checkNothingIsHeld(used []handles) {
	t := m.t
	for _, via := range used {
		for _, tenant := range mixedTenants {
			must(t, via.guard.By("tenant", tenant).Do(t.Context(), succeed))
			time.Sleep(time.Second) // for a ramp that the call began
		}
	}

	m.reload("guards: {g: {breaker: {consecutive: 3, open_for: 30ms, by: tenant}, bulkhead: {max: 1}}}")
	s := m.rig.guard("g")
	equal(t, [...]int64{s.InFlight, int64(s.Bulkhead.InUse), int64(s.Bulkhead.Keys)}, [3]int64{})
	for _, replica := range m.Status().Pools[0].Replicas {
		equal(t, replica.InFlight, 0)
	}
	for _, tenant := range mixedTenants {
		must(t, m.guard.By("tenant", tenant).Do(t.Context(), succeed))
	}
	must(t, m.pool.Do(t.Context(), func(context.Context, string) error { return nil }))

	// A call that was left parked would hide this one from the count of those that hang.
	p := acquire(t, m.guard)
	defer p.Done(nil)
	time.Sleep(time.Minute)
	equal(t, m.rig.guard("g").Recent.Waiting, 1)
}

func TestCallsOfEveryKindKeepToTheRulesAndGiveBackAllThatTheyTook(t *testing.T) {
	rapid.Check(t, func(property *rapid.T) {
		seed := rapid.Uint64().Draw(property, "seed")
		if !t.Run(fmt.Sprint(seed), func(t *testing.T) { synctest.Test(t, func(t *testing.T) { mix(t, seed) }) }) {
			t.FailNow()
		}
	})
}

func mix(t *testing.T, seed uint64) {
	draw := rand.New(rand.NewPCG(seed, 0))
	m := &mixedRun{
		rate:         oneOf(draw, 20, 200),
		bulkheads:    oneOf(draw, mixedBulkheads...),
		runningByKey: map[string]int{},
		sentAt:       map[string][]time.Time{},
		bannedUntil:  map[string]*time.Time{},
	}
	m.rig = newRig(t, m.rules(draw), fusebox.Options{OnAttempt: func(context.Context, fusebox.Attempt) {}})
	m.guard = m.Guard("g")
	m.pool = m.NewPool("app", m.guard)
	m.pool.SetReplicas([]string{"a", "b"})

	used := m.play(draw)
	m.checkTheLimitHeld()
	m.checkEachCallWasCountedOnce()
	m.checkNothingIsHeld(used)
}
