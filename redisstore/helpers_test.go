package redisstore

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// longTimeout is the timeout of tests that are not about it: a busy machine makes Redis miss 100ms.
const longTimeout = 20 * time.Second

func kinds() map[string]limit.Kind {
	return map[string]limit.Kind{
		"token-bucket": limit.TokenBucket, "leaky-bucket": limit.LeakyBucket,
		"fixed-window": limit.FixedWindow, "sliding-window": limit.SlidingWindow, "sliding-log": limit.SlidingLog,
	}
}

// A host records what a store tells it.
type host struct {
	name string

	mu        sync.Mutex
	overrides []store.Override
	health    error
	roster    map[string]string
}

func (h *host) Instance() string        { return h.name }
func (h *host) RulesVersion() string    { return "rules of " + h.name }
func (h *host) Report() json.RawMessage { return json.RawMessage(strconv.Quote(h.name)) }

func (h *host) Overrides(all []store.Override)    { h.locked(func() { h.overrides = all }) }
func (h *host) Health(err error)                  { h.locked(func() { h.health = err }) }
func (h *host) Roster(versions map[string]string) { h.locked(func() { h.roster = versions }) }

func (h *host) OverridesChanged(changes []store.Override) {
	h.locked(func() {
		for _, c := range changes {
			h.overrides = slices.DeleteFunc(h.overrides, func(o store.Override) bool { return o.Key == c.Key })
			if c.Data != nil {
				h.overrides = append(h.overrides, c)
			}
		}
	})
}

func (*host) SectionsVersion() string             { return "" }
func (*host) DataLost()                           {}
func (*host) Repairs() ([]store.Override, func()) { return nil, nil }
func (*host) Interrupted(string)                  {}
func (*host) Peers(store.Peers)                   {}

func (h *host) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

// An instance is a started store and its host.
type instance struct {
	*fleet
	t    *testing.T
	host *host
}

func open(t *testing.T, url string, opts Options) *fleet {
	t.Helper()
	handle, err := Open(url, &opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = handle.Close() })
	return store.Open(handle).(*fleet)
}

func startAs(t *testing.T, name string, f *fleet) instance {
	t.Helper()
	in := instance{f, t, &host{name: name}}
	f.Start(in.host)
	return in
}

func start(t *testing.T, url string) instance {
	t.Helper()
	return startAs(t, "a", open(t, url, Options{Timeout: longTimeout}))
}

// epoch is a time in 2027, on the hour.
const epoch = 1_800_000_000 * int64(time.Second)

// startWithFakeClock returns an instance whose scripts read the time from now.
func startWithFakeClock(t *testing.T, url string) (in instance, now *atomic.Int64) {
	t.Helper()
	now = new(atomic.Int64)
	now.Store(epoch)
	f := open(t, url, Options{Timeout: longTimeout})
	f.clock = now.Load
	return startAs(t, "a", f), now
}

func spec(kind limit.Kind, n int64, per time.Duration) *limit.Spec {
	return limit.NewSpec(limit.Rule{Kind: kind, N: n, Per: per, Burst: n}, 0)
}

func one(name, key string, s *limit.Spec) store.Claim {
	return store.Claim{Limit: name, Key: key, Claim: limit.Claim{Spec: s, Cost: 1}}
}

func fits(verdicts []store.Verdict) bool {
	return len(verdicts) > 0 && !slices.ContainsFunc(verdicts, func(v store.Verdict) bool { return !v.Fits })
}

func (in instance) take(claims ...store.Claim) []store.Verdict {
	in.t.Helper()
	verdicts, err := in.Take(in.t.Context(), claims)
	if err != nil {
		in.t.Fatal(err)
	}
	return verdicts
}

func (in instance) adjust(name, key string, a limit.Adjustment) error {
	_, err := in.Adjust(in.t.Context(), store.Correction{Limit: name, Caller: fingerprint.Of(key), Adjustment: a}, nil)
	return err
}

// admits makes calls one by one, and checks how many pass.
func (in instance) admits(want, calls int, claims ...store.Claim) {
	in.t.Helper()
	got := 0
	for range calls {
		if fits(in.take(claims...)) {
			got++
		}
	}
	if got != want {
		in.t.Fatalf("admitted %d of %d calls, want %d", got, calls, want)
	}
}

// callConcurrently makes calls all at once, and counts those that pass.
func (in instance) callConcurrently(calls int, claims func(i int) []store.Claim) int {
	var admitted atomic.Int64
	var callers sync.WaitGroup
	for i := range calls {
		callers.Go(func() {
			verdicts, err := in.Take(in.t.Context(), claims(i))
			if err != nil {
				in.t.Error(err)
			} else if fits(verdicts) {
				admitted.Add(1)
			}
		})
	}
	callers.Wait()
	return int(admitted.Load())
}

// awaitIdle waits until nothing is on its way to Redis.
func (in instance) awaitIdle() {
	redistest.Eventually(in.t, "no flight is out", func() bool {
		return !slices.ContainsFunc(in.allNodes(), func(n *node) bool { return n.queue.busy() })
	})
}

func (in instance) key(a store.Claim) string {
	return in.keys.counters([]counter{newClaim(&a).counter})[0]
}

// awaitHealth waits for a reported error that holds text, or for none if that is "<nil>".
func (in instance) awaitHealth(text string) (reported string) {
	in.t.Helper()
	redistest.Eventually(in.t, "the store's health is "+text, func() bool {
		in.host.locked(func() { reported = fmt.Sprint(in.host.health) })
		return strings.Contains(reported, text)
	})
	return reported
}

// awaitService waits until Redis decides calls.
func (in instance) awaitService() {
	in.t.Helper()
	redistest.Eventually(in.t, "Redis decides calls", func() bool {
		verdicts, _ := in.Take(in.t.Context(), []store.Claim{one("probe", "", spec(limit.TokenBucket, 1e6, time.Second))})
		return fits(verdicts)
	})
}

// commandCount is how often the server has run a command.
func commandCount(t *testing.T, s *redistest.Server, command string) (calls int) {
	t.Helper()
	if _, rest, ok := strings.Cut(s.Text("INFO", "commandstats"), "cmdstat_"+command+":"); ok {
		if _, err := fmt.Sscanf(rest, "calls=%d", &calls); err != nil {
			t.Fatal(err)
		}
	}
	return calls
}
