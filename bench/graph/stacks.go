package main

import (
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/priority"

	"github.com/fusebox/fusebox/internal/testkit/graphtest"
)

// A contender is a column: a stack, and the network that it runs on.
type contender struct {
	name string
	run  func(*testing.T, cell) string
}

func (s settings) contenders() []contender {
	all := []contender{{"fusebox", simulated(graphtest.Library)}, {"proxies", simulatedProxies}}
	if s.real {
		all = append(all, contender{"loopback", onLoopback})
	} else {
		all = append(all, contender{"edge-only", simulated(graphtest.EdgeOnly)}, contender{"failsafe", simulated(failsafe)})
	}
	return slices.DeleteFunc(all, func(c contender) bool { return s.only != "" && c.name != s.only })
}

func simulated(stack func(testing.TB) graphtest.Stack) func(*testing.T, cell) string {
	return func(t *testing.T, measure cell) (result string) {
		synctest.Test(t, func(t *testing.T) {
			network := new(graphtest.Memory)
			result = measure(network, stack(t))
			network.Wait()
		})
		return result
	}
}

func simulatedProxies(t *testing.T, measure cell) (result string) {
	synctest.Test(t, func(t *testing.T) {
		network := graphtest.InMemory(t)
		result = measure(network, graphtest.Proxies(t, network))
		time.Sleep(time.Hour) // for the calls whose callers have left
	})
	return result
}

func onLoopback(t *testing.T, measure cell) (result string) {
	t.Run("loopback", func(t *testing.T) {
		network := graphtest.OnLoopback(t)
		result = measure(network, graphtest.Proxies(t, network))
	})
	return result
}

// failsafe is failsafe-go, passing its levels down. Unlike Fusebox, it is told the service's size and speed.
func failsafe(tb testing.TB) graphtest.Stack {
	server := func(role graphtest.Role, next http.Handler) http.Handler {
		switch {
		case role.Retries:
			return next
		case role.Edge:
			return withLevel(next)
		}
		return failsafehttp.NewHandlerWithLevel(limited(tb, role, next), true)
	}
	client := func(role graphtest.Role, base http.RoundTripper) http.RoundTripper {
		base = failsafehttp.NewRoundTripperWithLevel(base)
		if !role.Retries {
			return base
		}
		retry := failsafehttp.NewRetryPolicyBuilder().WithBackoff(100*time.Millisecond, 2*time.Second).ReturnLastFailure()
		return failsafehttp.NewRoundTripper(base, retry.Build())
	}
	return graphtest.Stack{Server: server, Client: client}
}

// withLevel draws one level for all the calls of a request.
func withLevel(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := priority.Low
		if r.URL.Path == graphtest.CriticalPath {
			p = priority.VeryHigh
		}
		next.ServeHTTP(w, r.WithContext(priority.ContextWithLevel(r.Context(), p.RandomLevel())))
	})
}

func limited(tb testing.TB, role graphtest.Role, next http.Handler) http.Handler {
	size := uint(role.Workers) //nolint:gosec // a flag's small number
	prioritizer := adaptivelimiter.NewPrioritizer()
	limiter := adaptivelimiter.NewBuilder[struct{}]().
		WithLimits(1, 10*size, size).WithRecentWindow(2*role.Latency, 20*role.Latency, size).WithQueueing(1, 3).
		BuildPrioritized(prioritizer)
	prioritizer.ScheduleCalibrations(tb.Context(), 2*role.Latency)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		permit, err := limiter.AcquirePermitWithLevel(r.Context(), priority.LevelFromContext(r.Context()))
		if err != nil {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		defer permit.Record()
		next.ServeHTTP(w, r)
	})
}
