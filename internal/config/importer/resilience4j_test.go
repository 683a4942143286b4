package importer

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestResilience4jModules(t *testing.T) {
	checkSamples(t, "a.yml", []sample{
		{name: "defaults", text: "resilience4j: {circuitbreaker.instances.a: , retry.instances.a: {}, bulkhead.instances.a: , timelimiter.instances.b: , ratelimiter.instances.b: }", want: `
limits: {b: {rate: unlimited, algorithm: fixed-window, max_wait: 5s}}
guards:
  a:
    breaker: {window_calls: 100, min_calls: 100, failure_ratio: 50%, slow_after: 60s, slow_ratio: 100%, open_for: 60s, trials: 10}
    retry: {attempts: 3, backoff: 500ms, max_backoff: 500ms, budget: none}
    bulkhead: {max: 25}
  b: {timeout: 1s, limits: [b]}`, notes: []string{"guards.a.breaker.trials: One failed trial", "50 calls every 500ns", "In Spring's default order"}},
		{name: "a breaker", text: `
resilience4j.circuit-breaker.instances.a:
  sliding-window-type: time-based
  sliding_window_size: 30
  failureRateThreshold: 33.3
  slowCallDurationThreshold: PT1.5S
  waitDurationInOpenState: 2000
  enableExponentialBackoff: yes
  exponentialMaxWaitDurationInOpenState: 1m
  initialState: METRICS_ONLY
  ignoreExceptions: [x.Y, x.Z]
  slidingWindowSise: 3`,
			want:  "guards: {a: {breaker: {window: 30s, min_calls: 100, failure_ratio: 33.3%, slow_after: 1.5s, slow_ratio: 100%, open_for: 2s, max_open_for: 1m, trials: 10, dry_run: true}}}",
			notes: []string{"factor of 1.5", "a.yml:11: guards.a.breaker: Left out: ignoreExceptions (x.Y, x.Z)", "a.yml:12: guards.a.breaker: Left out: slidingWindowSise (3)"}},
		{name: "backoff grows only where the wait is set", text: `
resilience4j.retry:
  configs:
    growing: {enableExponentialBackoff: true, exponentialBackoffMultiplier: 2, exponentialMaxWaitDuration: 8s}
    fixed: {waitDuration: 1s}
  instances:
    inherits: {baseConfig: growing, waitDuration: 1s}
    no-wait: {baseConfig: growing}
    too-late: {baseConfig: fixed, enableExponentialBackoff: true}
    no-factor: {waitDuration: 1s, enableExponentialBackoff: true, exponentialMaxWaitDuration: 4s}
resilience4j.circuitbreaker:
  configs.growing: {waitDurationInOpenState: 1s, enableExponentialBackoff: true}
  instances: {same: {baseConfig: growing}, own-wait: {baseConfig: growing, waitDurationInOpenState: 2s}}`, want: `
x-breaker: &breaker {window_calls: 100, min_calls: 100, failure_ratio: 50%, slow_after: 60s, slow_ratio: 100%, trials: 10}
guards:
  inherits: {retry: {attempts: 3, backoff: 1s, max_backoff: 8s, budget: none}}
  no-wait: {retry: {attempts: 3, backoff: 500ms, max_backoff: 500ms, budget: none}}
  too-late: {retry: {attempts: 3, backoff: 1s, max_backoff: 1s, budget: none}}
  no-factor: {retry: {attempts: 3, backoff: 1s, max_backoff: 4s, budget: none}}
  same: {breaker: {<<: *breaker, open_for: 1s, max_open_for: 1d}}
  own-wait: {breaker: {<<: *breaker, open_for: 2s}}`,
			notes: []string{"a.yml:9: guards.too-late.retry.max_backoff: Left out: enableExponentialBackoff", "This bound holds", "had no upper bound"}},
		{name: "one attempt is no retry", text: "resilience4j.retry.instances.a.maxAttempts: 1", want: "guards: {a: {}}"},
		{name: "bulkheads", text: `
resilience4j:
  bulkhead.instances: {a: {maxConcurrentCalls: 3, maxWaitDuration: 10ms}, c: {maxConcurrentCalls: 0}}
  thread-pool-bulkhead.instances: {a: {maxThreadPoolSize: 9}, b: {maxThreadPoolSize: 4, queueCapacity: 0}}
  scheduled.executor.corePoolSize: 2`,
			want:  "limits: {c-closed: {rate: 0/s}}\nguards: {a: {bulkhead: {max: 3, max_wait: 10ms}}, b: {bulkhead: {max: 4, queue: 0}}, c: {limits: [c-closed]}}",
			notes: []string{"Left out: the thread-pool-bulkhead", "a.yml:5: Left out: resilience4j.scheduled.executor.corePoolSize (2)"}},
		{name: "inheritance", text: `
x: &wait {maxWaitDuration: 7s}
resilience4j.bulkhead:
  configs:
    default: {maxConcurrentCalls: 1, maxWaitDuration: 1s}
    big: {maxConcurrentCalls: 2}
    patient: {baseConfig: big, maxWaitDuration: 3s}
    own: {maxConcurrentCalls: 4}
    spare: {maxConcurrentCalls: 5}
  instances: {plain: , based: {baseConfig: patient}, own: , "[a.b]": {<<: *wait}}`, want: `
guards:
  plain: {bulkhead: {max: 1, max_wait: 1s}}
  based: {bulkhead: {max: 2, max_wait: 3s}}
  own: {bulkhead: {max: 1, max_wait: 1s}}
  spare: {bulkhead: {max: 5, max_wait: 1s}}
  a.b: {bulkhead: {max: 1, max_wait: 7s}}`, notes: []string{"guards.spare: No instance uses", "a.yml:5: guards: Resilience4j also gives configs.default"}},
		{name: "a breaker's config does not inherit the default", text: `
resilience4j.circuitbreaker:
  configs: {default: {slidingWindowSize: 7}, shared: {waitDurationInOpenState: 1s}, spare: {waitDurationInOpenState: 1s}}
  instances: {a: {baseConfig: shared}, b: }`, want: `
x-shared: &shared {window_calls: 100, min_calls: 100, failure_ratio: 50%, slow_after: 60s, slow_ratio: 100%, open_for: 1s, trials: 10}
guards: {a: {breaker: *shared}, spare: {breaker: *shared}, b: {breaker: {<<: *shared, window_calls: 7, min_calls: 7, open_for: 60s}}}`,
			notes: []string{"do not inherit from configs.default"}},
		{name: "profiles and placeholders", text: `
spring.profiles: {active: "${PROFILE:prod}", group.prod: [eu]}
app.slow-time: ${SLOW:${app.fast}}
app.fast: 2s
resilience4j.timelimiter.instances: {a.timeoutDuration: 9s, b.timeoutDuration: "${app.slowTime}"}
---
spring.config.activate.on-profile: eu & !test
resilience4j.timelimiter.instances.a.timeout-duration: 3s
---
spring.profiles: test
resilience4j.timelimiter.instances.a.timeoutDuration: 4s`,
			want: "guards: {a: {timeout: 3s}, b: {timeout: 2s}}", notes: []string{"a.yml:10: Left out: the settings for the profile test", "when SLOW is not set"}},
	})
}

func TestPropertiesOverrideAnEarlierFile(t *testing.T) {
	file, result := load(t, "a.yml", "resilience4j.retry.instances.payAPI: {maxAttempts: 2, waitDuration: 1s}", "b.properties", `
! a comment that ends in \
resilience4j.retry.instances[payAPI].max-attempts : \
    5
resilience4j.retry.instances.payAPI.retryExceptions[0]=x.Y
resilience4j.retry.instances.payAPI.retryExceptions[1]=x.Z
#---
spring.config.activate.on-profile=test
resilience4j.retry.instances.payAPI.max-attempts=1`)
	if r := file.Rules.Guards["payAPI"].Retry; r.Attempts != 5 || *r.Backoff != time.Second || !strings.Contains(string(result.YAML), "(x.Y, x.Z)") {
		t.Errorf("got\n%s", result.YAML)
	}
}

var errDown = errors.New("down")

// A breakerModel is the breaker of Resilience4j or Sentinel, with one trial.
type breakerModel struct {
	trips    func(bad []bool) bool // given each outcome since it closed
	openFor  time.Duration
	bad      []bool
	openedAt time.Time
}

func (m *breakerModel) admits() bool {
	return m.openedAt.IsZero() || time.Since(m.openedAt) >= m.openFor
}

func (m *breakerModel) record(bad bool) {
	trial := !m.openedAt.IsZero()
	if m.bad = append(m.bad, bad); trial && bad || !trial && m.trips(m.bad) {
		m.bad, m.openedAt = nil, time.Now()
	} else if trial {
		m.bad, m.openedAt = nil, time.Time{}
	}
}

func count(bad []bool) (n int) {
	for _, b := range bad {
		if b {
			n++
		}
	}
	return n
}

// compareBreaker sends the guard "a" calls of which some are bad: slow if slow is set, else failed.
func compareBreaker(t *testing.T, name, text string, model breakerModel, slow time.Duration) {
	t.Helper()
	file, _ := load(t, name, text)
	synctest.Test(t, func(t *testing.T) {
		guard, random, rejected := newBox(t, file.Rules).Guard("a"), rand.New(rand.NewPCG(1, 2)), 0
		for i := range 1500 {
			time.Sleep(70 * time.Millisecond)
			bad, want, ran := random.IntN(100) < 70-i/15%40, model.admits(), false
			_ = guard.Do(t.Context(), func(context.Context) error {
				if ran = true; bad && slow == 0 {
					return errDown
				} else if bad {
					time.Sleep(time.Millisecond)
				}
				time.Sleep(slow)
				return nil
			})
			if ran != want {
				t.Fatalf("%s: call %d ran: %v, want %v", text, i, ran, want)
			} else if ran {
				model.record(bad)
			} else {
				rejected++
			}
		}
		if rejected == 0 {
			t.Errorf("%s: the breaker never opened", text)
		}
	})
}

func TestResilience4jBreakersDecideAsTheOriginal(t *testing.T) {
	for _, c := range []struct{ size, minimum, percent int }{{10, 100, 50}, {20, 5, 60}, {4, 4, 100}} {
		model := breakerModel{openFor: time.Second, trips: func(bad []bool) bool {
			bad = bad[max(len(bad)-c.size, 0):]
			return len(bad) >= min(c.minimum, c.size) && 100*count(bad) >= c.percent*len(bad)
		}}
		text := fmt.Sprintf("resilience4j.circuitbreaker.instances.a: {slidingWindowSize: %d, minimumNumberOfCalls: %d, waitDurationInOpenState: 1000, "+
			"permittedNumberOfCallsInHalfOpenState: 1, slowCallDurationThreshold: 20ms, failureRateThreshold: %d, slowCallRateThreshold: %[3]d}", c.size, c.minimum, c.percent)
		compareBreaker(t, "a.yml", text, model, 0)
		compareBreaker(t, "a.yml", text, model, 20*time.Millisecond)
	}
}

func TestResilience4jLimitersDecideAsTheOriginal(t *testing.T) {
	const permits, period = 3, 500 * time.Millisecond
	for _, timeout := range []time.Duration{0, 730 * time.Millisecond} {
		file, _ := load(t, "a.yml", fmt.Sprintf("resilience4j.ratelimiter.instances.a: {limitForPeriod: 3, limitRefreshPeriod: 500, timeoutDuration: %v}", timeout))
		synctest.Test(t, func(t *testing.T) {
			guard, random, start, taken := newBox(t, file.Rules).Guard("a"), rand.New(rand.NewPCG(3, 4)), time.Now(), map[time.Duration]int{}
			for i := range 400 {
				time.Sleep(time.Duration(random.IntN(12)) * 20 * time.Millisecond)
				now := time.Since(start)
				cycle := now.Truncate(period) // the first with a permit left
				for taken[cycle] == permits {
					cycle += period
				}
				want := cycle-now <= timeout
				if want {
					taken[cycle]++
				}
				go func() {
					err := guard.Do(t.Context(), func(context.Context) error { return nil })
					if ran := time.Since(start); (err == nil) != want || want && ran != max(now, cycle) {
						t.Errorf("call %d at %v: %v at %v, want admission %v in the cycle of %v", i, now, err, ran, want, cycle)
					}
				}()
				synctest.Wait()
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestResilience4jRetriesHaveNoBudget(t *testing.T) {
	file, _ := load(t, "a.yml", "resilience4j.retry.instances.a: {maxAttempts: 4, waitDuration: 1ms}")
	synctest.Test(t, func(t *testing.T) {
		guard, attempts := newBox(t, file.Rules).Guard("a").Idempotent(), 0
		for range 50 {
			_ = guard.Do(t.Context(), func(context.Context) error { attempts++; return errDown })
		}
		if attempts != 200 {
			t.Errorf("50 calls made %d attempts, want 200", attempts)
		}
	})
}

func TestOnlyABreakerInheritsTheConfigOfItsOwnName(t *testing.T) {
	file, result := load(t, "a.properties", `
resilience4j.retry.configs.pay.maxAttempts=9
resilience4j.retry.instances.pay.waitDuration=1s
resilience4j.circuitbreaker.configs.pay.failureRateThreshold=25
resilience4j.circuitbreaker.instances.pay.slidingWindowSize=10
`)
	if pay := file.Rules.Guards["pay"]; pay.Retry.Attempts == 9 || pay.Breaker.FailureRatio != 0.25 {
		t.Errorf("got\n%s", result.YAML)
	}
	if notes := strings.Join(result.Notes, "\n"); !strings.Contains(notes, "Left out: the retry config of this name") {
		t.Errorf("the notes are\n%s", notes)
	}
}
