package fusebox_test

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

func from(client int, path string) fusebox.Source {
	address := netip.AddrFrom4([4]byte{10, byte(client >> 16), byte(client >> 8), byte(client)})
	return fusebox.Source{Client: address, Method: "GET", Path: path}
}

// A sourceAcquirer is a Guard or a Pool.
type sourceAcquirer interface {
	AcquireFrom(context.Context, fusebox.Source) (fusebox.Permit, error)
}

// request makes a call that ends with err after a while, and reports whether it was admitted.
func request(g sourceAcquirer, s fusebox.Source, latency time.Duration, err error) bool {
	permit, rejection := g.AcquireFrom(context.Background(), s)
	if rejection != nil {
		return false
	}
	time.Sleep(latency)
	permit.Done(err)
	return true
}

// requests makes n calls, and returns how many were admitted.
func requests(g sourceAcquirer, n int, s fusebox.Source, err error) (admitted int) {
	for range n {
		if request(g, s, 0, err) {
			admitted++
		}
	}
	return admitted
}

func culpritNames(culprits []fusebox.KeyBreakerStatus) string {
	var names []string
	for _, c := range culprits {
		names = append(names, c.Key)
	}
	return strings.Join(names, "; ")
}

func usualSource(draw *rand.Rand) fusebox.Source {
	paths := []string{"/", "/cart", fmt.Sprint("/orders/", draw.IntN(1000)), fmt.Sprint("/users/u", draw.IntN(50), "/name")}
	return from(2+draw.IntN(10), paths[draw.IntN(len(paths))])
}

// badSources are the kinds of culprit.
func badSources() map[string]func(*rand.Rand) fusebox.Source {
	return map[string]func(*rand.Rand) fusebox.Source{
		"one client, one URL": func(*rand.Rand) fusebox.Source { return from(1, "/broken") },
		"one client, usual URLs": func(draw *rand.Rand) fusebox.Source {
			return from(1, usualSource(draw).Path)
		},
		"one client, new URLs": func(draw *rand.Rand) fusebox.Source {
			return from(1, strings.Repeat(fmt.Sprintf("/%x", draw.Uint32()), 1+draw.IntN(9)))
		},
		"everybody, one URL": func(draw *rand.Rand) fusebox.Source { return from(2+draw.IntN(10), "/orders/1000") },
		"everybody, an id": func(draw *rand.Rand) fusebox.Source {
			return from(2+draw.IntN(10), fmt.Sprint("/orders/", draw.IntN(1000), "/pdf"))
		},
		"new clients, a name": func(draw *rand.Rand) fusebox.Source {
			return from(draw.IntN(1<<24), fmt.Sprintf("/users/%c%c/avatar", 'a'+draw.IntN(26), 'a'+draw.IntN(26)))
		},
	}
}

// A badTraffic is traffic of which a share always fails.
type badTraffic struct {
	bad              func(*rand.Rand) fusebox.Source
	share, perSecond float64
	warm             int // healthy calls that come first
}

// othersRejected sends calls until n have been healthy, and counts those of them that were rejected.
func (m badTraffic) othersRejected(g sourceAcquirer, draw *rand.Rand, n int) (rejected int) {
	var calls sync.WaitGroup
	var mu sync.Mutex
	for sent := 0; sent < n; {
		time.Sleep(time.Duration(draw.ExpFloat64() / m.perSecond * float64(time.Second)))
		latency := time.Duration(1+draw.IntN(40)) * time.Millisecond
		if sent >= m.warm && draw.Float64() < m.share {
			s := m.bad(draw)
			calls.Go(func() { request(g, s, latency, errDown) })
			continue
		}
		sent++
		s := usualSource(draw)
		calls.Go(func() {
			if !request(g, s, latency, nil) {
				mu.Lock()
				defer mu.Unlock()
				rejected++
			}
		})
	}
	calls.Wait()
	return rejected
}

func TestOthersAreServedBesideAClientOrPathThatAlwaysFails(t *testing.T) {
	const healthy = 200
	rules := []string{"{}", "{ramp_up: 10s}", "{consecutive: 5, ramp_up: 10s}", "{window_calls: 30}"}
	for name, bad := range badSources() {
		for seed := range uint64(24) {
			draw := rand.New(rand.NewPCG(seed, uint64(len(name))))
			m := badTraffic{bad, []float64{0.55, 0.9}[draw.IntN(2)], []float64{1, 45, 300}[draw.IntN(3)], 50 * draw.IntN(2)}
			rule, replicas := rules[seed%4], seed%3 == 0
			story(t, "guards: {g: {breaker: "+rule+"}}", func(t *testing.T, r *rig) {
				var g sourceAcquirer = r.Guard("g")
				if replicas {
					p := r.NewPool("p", r.Guard("g"))
					p.SetReplicas([]string{"a", "b", "c"})
					g = p
				}
				if rejected := m.othersRejected(g, draw, healthy); rejected > healthy/100 {
					t.Errorf("%s, seed %d, %s, replicas %v, %+v: %d were rejected", name, seed, rule, replicas, m, rejected)
				}
			})
		}
	}
}

// severalBadSources are culprits that begin together, none of them with most of the failures.
func severalBadSources() map[string]func(*rand.Rand) fusebox.Source {
	anyOf := func(kinds ...func(*rand.Rand) fusebox.Source) func(*rand.Rand) fusebox.Source {
		return func(draw *rand.Rand) fusebox.Source { return kinds[draw.IntN(len(kinds))](draw) }
	}
	url := func(path string) func(*rand.Rand) fusebox.Source {
		return func(draw *rand.Rand) fusebox.Source { return from(2+draw.IntN(10), path) }
	}
	client := func(n int) func(*rand.Rand) fusebox.Source {
		return func(draw *rand.Rand) fusebox.Source { return from(n, usualSource(draw).Path) }
	}
	return map[string]func(*rand.Rand) fusebox.Source{
		"two URLs":                  anyOf(url("/export"), url("/search/all")),
		"two URLs among good ones":  anyOf(url("/orders/new"), url("/orders/last")),
		"three URLs":                anyOf(url("/export"), url("/search/all"), url("/help")),
		"two clients":               anyOf(client(0), client(1)),
		"a client, and another URL": anyOf(client(1), badSources()["everybody, an id"]),
	}
}

func TestOthersAreServedBesideSeveralCulprits(t *testing.T) {
	const healthy, seeds = 200, 12
	for name, bad := range severalBadSources() {
		rejected := 0
		for seed := range uint64(seeds) {
			draw := rand.New(rand.NewPCG(seed, uint64(len(name))))
			m := badTraffic{bad, []float64{0.55, 0.8}[draw.IntN(2)], []float64{10, 45, 300}[draw.IntN(3)], 20}
			story(t, "guards: {g: {breaker: {ramp_up: 10s}}}", func(t *testing.T, r *rig) {
				rejected += m.othersRejected(r.Guard("g"), draw, healthy)
			})
		}
		if rejected > seeds*healthy/100 {
			t.Errorf("%s: %d of %d were rejected", name, rejected, seeds*healthy)
		}
	}
}

func TestAStrayFailureDoesNotCostTheOthersTheirEarlyTrial(t *testing.T) {
	story(t, "guards: {g: {breaker: {}}}", func(t *testing.T, r *rig) {
		requests(r.Guard("g"), 1, from(3, "/stray"), errDown)
		requests(r.Guard("g"), 19, from(1, "/broken"), errDown)
		if n := requests(r.Guard("g"), 10, from(2, "/"), nil); n != 10 {
			t.Errorf("%d of 10 were admitted", n)
		}
	})
}

// Calls without a source meet a breaker that blames nobody, so they are the yardstick.
func TestARealOutageOpensTheBreakerForAllWithinTenMoreCalls(t *testing.T) {
	dominants := badSources()
	maps.Copy(dominants, severalBadSources())
	for name, dominant := range dominants {
		for seed := range uint64(12) {
			rule := []string{"{}", "{consecutive: 5}", "{window_calls: 30}"}[seed%3]
			story(t, "guards: {plain: {breaker: "+rule+"}, g: {breaker: "+rule+"}}", func(t *testing.T, r *rig) {
				draw := rand.New(rand.NewPCG(seed, uint64(len(name))))
				share, strays := []float64{0, 0.9}[draw.IntN(2)], []float64{0, 0.05}[draw.IntN(2)]
				more, opened := 0, 0
				for i := 0; opened < 100; i++ { // until just before the first trial
					time.Sleep(40 * time.Millisecond)
					s := usualSource(draw)
					if draw.Float64() < share {
						s = dominant(draw)
					}
					var err error
					if i > 300 || draw.Float64() < strays {
						err = errDown
					}
					if request(r.Guard("g"), s, 0, err) {
						more++
					}
					if request(r.Guard("plain"), fusebox.Source{}, 0, err) {
						more--
					} else {
						opened++
					}
				}
				if state := r.guard("g").Breaker.State; more > 10 || state != fusebox.Open {
					t.Errorf("%s, seed %d, %s: %d more calls, and it is %s", name, seed, rule, more, state)
				}
			})
		}
	}
}

func TestWithoutEvidenceTheBreakerOpensAndAnotherCallIsATrialAtOnce(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 5, ramp_up: 10s}}}", func(t *testing.T, r *rig) {
		g, bad, other := r.Guard("g"), from(1, "/broken"), from(2, "/")
		if n := requests(g, 9, bad, errDown); n != 5 || r.guard("g").Breaker.State != fusebox.Open {
			t.Fatalf("%d were admitted: %+v", n, r.guard("g").Breaker)
		}
		if requests(g, 20, other, fusebox.Neutral(errDown)) != 20 || requests(g, 20, other, nil) != 20 {
			t.Error("another client was rejected")
		}
		s := r.guard("g")
		if s.Breaker.State != fusebox.Closed || culpritNames(s.Culprits) != "GET /broken from 10.0.0.1" {
			t.Errorf("%+v, culprits %+v", s.Breaker, s.Culprits)
		}
		if request(g, bad, 0, nil) {
			t.Error("the culprit was admitted")
		}
		events := r.seen(fusebox.KindBreaker)
		if last := events[len(events)-1]; last.Key != s.Culprits[0].Key || last.To != fusebox.Open {
			t.Errorf("the last event is %+v", last)
		}

		time.Sleep(5 * time.Second)
		requests(g, 1, bad, nil)
		time.Sleep(10 * time.Second)
		if requests(g, 20, bad, nil) != 20 || r.guard("g").Culprits != nil {
			t.Errorf("after its trial and its ramp: %+v", r.guard("g").Culprits)
		}
	})
}

// Behind a load balancer that is not trusted, all requests have one client.
func TestTheSameClientHasAnEarlyTrialOnlyIfSomethingHasWorked(t *testing.T) {
	for earlier := range 2 {
		story(t, "guards: {g: {breaker: {consecutive: 5}}}", func(t *testing.T, r *rig) {
			requests(r.Guard("g"), earlier, from(1, "/"), nil)
			requests(r.Guard("g"), 5, from(1, "/broken"), errDown)
			if n := requests(r.Guard("g"), 1, from(1, "/"), nil); n != earlier {
				t.Errorf("after %d successes, %d were admitted", earlier, n)
			}
		})
	}
}

func TestACulpritIsNamedByWhatItsCallsShare(t *testing.T) {
	for want, source := range map[string]func(i int) fusebox.Source{
		"GET /orders/*/pdf":              func(i int) fusebox.Source { return from(i, fmt.Sprint("/orders/", i, "/pdf")) },
		"GET /files/...":                 func(i int) fusebox.Source { return from(i, "/files"+strings.Repeat(fmt.Sprint("/", i), 1+i)) },
		"GET requests from 10.0.0.1":     func(i int) fusebox.Source { return from(1, fmt.Sprint("/", i)) },
		"/shop.v1.Stock/Get":             func(int) fusebox.Source { return fusebox.Source{Path: "/shop.v1.Stock/Get"} },
		"GET /%1B%0A%3Cb%3E":             func(i int) fusebox.Source { return from(i, "/\x1b\n<b>") },
		"GET /hooks/fp:358fd79cb2fdee2b": func(i int) fusebox.Source { return from(i, "/hooks/T0k3nT0k3nT0k3nT0k3n") },
	} {
		story(t, "guards: {g: {breaker: {consecutive: 5}}}", func(t *testing.T, r *rig) {
			for i := range 5 {
				requests(r.Guard("g"), 1, source(i), errDown)
			}
			requests(r.Guard("g"), 1, from(99, "/"), nil)
			if got := culpritNames(r.guard("g").Culprits); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestACulpritsCallsDoNotKeepTheBreakerOpenAfterAnOutage(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 5}}}", func(t *testing.T, r *rig) {
		g, bad, other := r.Guard("g"), from(1, "/broken"), fusebox.Source{Method: "PUT", Path: "/"}
		requests(g, 5, bad, errDown)
		if n := requests(g, 9, other, errDown); n != 1 {
			t.Fatalf("%d calls had an early trial", n)
		}
		time.Sleep(5 * time.Second)
		if requests(g, 9, bad, errDown) != 1 || requests(g, 9, other, nil) != 9 {
			t.Errorf("the culprit took the only trial: %+v", r.guard("g").Breaker)
		}
	})
}

func TestASwitchWaitsForTheTrialOfOthersThatSucceededLately(t *testing.T) {
	const rules = "switches: {extras: {off_when: {open: [g]}}}\nguards: {g: {breaker: {consecutive: 5}}}"
	for trial, want := range map[error]string{nil: "", errDown: "off"} {
		story(t, rules, func(t *testing.T, r *rig) {
			requests(r.Guard("g"), 1, from(2, "/"), nil)
			requests(r.Guard("g"), 5, from(1, "/broken"), errDown)
			time.Sleep(3 * time.Second)
			before := r.moves(fusebox.KindSwitch)
			requests(r.Guard("g"), 1, from(2, "/"), trial)
			time.Sleep(time.Second)
			if after := r.moves(fusebox.KindSwitch); before != "" || after != want {
				t.Errorf("before a trial with %v it moved to %q, and then to %q", trial, before, after)
			}
		})
	}
}

func TestAFailureToConnectIsNobodysFault(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 5}}}", func(t *testing.T, r *rig) {
		requests(r.Guard("g"), 5, from(1, "/a"), fusebox.Unsent(errDown))
		if request(r.Guard("g"), from(2, "/b"), 0, nil) {
			t.Error("another client had an early trial")
		}
	})
}

func TestAPathThatIsSlowOrHangsIsACulpritToo(t *testing.T) {
	for _, rule := range []string{"breaker: {slow_after: 1s}", "timeout: 1s, breaker: {}"} {
		story(t, "guards: {g: {"+rule+"}}", func(t *testing.T, r *rig) {
			var calls sync.WaitGroup
			defer calls.Wait()
			for i := range 600 {
				time.Sleep(20 * time.Millisecond)
				if i%10 > 0 {
					calls.Go(func() { request(r.Guard("g"), from(i, "/report"), 3*time.Second, nil) })
				} else if !request(r.Guard("g"), from(i, "/"), 0, nil) {
					t.Fatalf("%s: call %d was rejected", rule, i)
				}
			}
			if got := culpritNames(r.guard("g").Culprits); got != "GET /report" {
				t.Errorf("%s: the culprits are %q", rule, got)
			}
		})
	}
}

func TestACulpritEndsWithAnOverrideOrByItself(t *testing.T) {
	story(t, "guards: {g: {breaker: {by: host, consecutive: 5}}}", func(t *testing.T, r *rig) {
		g := r.Guard("g").By("host", "a")
		blame := func() {
			requests(g, 5, from(1, "/broken"), errDown)
			requests(g, 1, from(2, "/"), nil)
			if got := culpritNames(r.guard("g").Culprits); got != "GET /broken from 10.0.0.1 for host a" {
				t.Fatalf("the culprits are %q", got)
			}
		}
		blame()
		time.Sleep(66 * time.Second)
		if got := r.guard("g").Culprits; got != nil {
			t.Errorf("after a minute without calls: %+v", got)
		}
		blame()
		r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Closed, Until: time.Now().Add(time.Second)})
		time.Sleep(2 * time.Second)
		if !request(g, from(1, "/broken"), 0, nil) || r.guard("g").Culprits != nil {
			t.Errorf("after an override: %+v", r.guard("g").Culprits)
		}
	})
}

func TestAFloodOfClientsAndPathsTakesNoMemory(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 5}}}", func(t *testing.T, r *rig) {
		heap := func() int64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		g, before, long := r.Guard("g"), heap(), strings.Repeat("x", 10_000)
		for i := range 20_000 {
			times := 1
			if i%500 == 0 {
				times = 5 // enough to become a culprit
			}
			requests(g, times, from(i, fmt.Sprint("/", i, "/", long)), errDown)
			if !request(g, from(1<<20+i, fmt.Sprint("/ok", i)), 0, nil) {
				t.Fatalf("call %d was rejected", i)
			}
		}
		if grown, culprits := heap()-before, len(r.guard("g").Culprits); grown > 500<<10 || culprits != 8 {
			t.Errorf("the heap grew by %d bytes, with %d culprits", grown, culprits)
		}
	})
}

func TestASourceAllocatesNothing(t *testing.T) {
	r := newRig(t, "guards: {g: {breaker: {consecutive: 5}}}", fusebox.Options{})
	g, s := sourceAcquirer(r.Guard("g")), from(2, "/orders/7")
	requests(g, 5, from(1, "/broken"), errDown)
	requests(g, 1, s, nil)
	allocs := testing.AllocsPerRun(1000, func() { requests(g, 1, s, nil) })
	if allocs > 0 || r.guard("g").Culprits == nil {
		t.Errorf("beside a culprit, a call allocates %v times", allocs)
	}
}
