package decide

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/redisstore"
)

// envoyTimeout is how long Envoy waits by default.
const envoyTimeout = 20 * time.Millisecond

const fleetRules = `
limits: {per-client: {rate: 200/30d, by: ip, scope: fleet}}
guards: {api: {limits: [per-client]}}
decide:
  routes: [{match: /api/, guard: api}]
  envoy: [{domain: edge, descriptor: [remote_address], guard: api}]
`

// patientStore returns a store whose own timeout does not pass during a test.
func patientStore(t *testing.T, url string) fusebox.Store {
	t.Helper()
	store, err := redisstore.Open(url, &redisstore.Options{Timeout: time.Minute})
	webtest.Must(t, err)
	return store
}

func onRedis(t *testing.T, url, rules string) *fixture {
	t.Helper()
	f := newFixture(t, rules, patientStore(t, url))
	f.post("/v1/check", `{"guard": "api", "labels": {"ip": "192.0.2.1"}}`).Want(t, 200, "")
	return f
}

// pythonWorker calls /v1/check until it is rejected, and prints how often it was admitted.
const pythonWorker = `
import json, sys, urllib.error, urllib.request
body, admitted = json.dumps({"guard": "api", "labels": {"ip": "127.0.0.1"}}).encode(), 0
try:
    while urllib.request.urlopen(sys.argv[1] + "/v1/check", body).status == 200:
        admitted += 1
except urllib.error.HTTPError as rejection:
    assert rejection.code == 429
print(admitted)
`

func TestNginxEnvoyPythonAndGoSpendExactlyOneLimit(t *testing.T) {
	url := redistest.Start(t).URL()
	gateway, sidecar := newSite(onRedis(t, url, fleetRules)), onRedis(t, url, fleetRules).listen()
	gateway.write("nginx.conf", strings.Replace(readFile(t, gateway.dir, "nginx.conf"), "proxy_read_timeout 2s", "proxy_read_timeout 60s", 1))
	gateway.start(nginx)
	envoy, client := onRedis(t, url, fleetRules).listen().envoy(), webtest.Client(t, false)
	service := onRedis(t, url, fleetRules).box.Guard("api").By("ip", "127.0.0.1")
	python := gateway.command("python3", "-c", pythonWorker, "http://"+sidecar.addr)

	var total atomic.Int64
	var spenders sync.WaitGroup
	spenders.Go(func() {
		out, err := python.CombinedOutput()
		n, _ := strconv.ParseInt(strings.TrimSpace(string(out)), 10, 64)
		if total.Add(n); err != nil {
			t.Errorf("python: %v\n%s", err, out)
		}
	})
	// Each of the others keeps in step with Python, which is the slowest, so that all four take part.
	for name, admitted := range map[string]func() bool{
		"nginx": func() bool { return strings.HasPrefix(webtest.Get(client, gateway.gateway+"/api/").Text, "app:") },
		"Envoy": func() bool {
			res, _ := envoy.send(request("remote_address=127.0.0.1"))
			return res.GetOverallCode() == rlsv3.RateLimitResponse_OK
		},
		"Go": func() bool { return service.Do(t.Context(), func(context.Context) error { return nil }) == nil },
	} {
		if !admitted() {
			t.Fatalf("%s was rejected from the start", name)
		}
		spenders.Go(func() {
			n := int64(1)
			for ; ; n++ {
				webtest.Eventually(t, "Python keeps up", func() bool {
					seen := webtest.Status(sidecar.box, "api").Outcomes
					return seen.Checked > n || seen.Limited > 0
				})
				if !admitted() {
					break
				}
			}
			total.Add(n)
		})
	}
	if spenders.Wait(); total.Load() != 200 {
		t.Errorf("they were admitted %d times under a limit of 200", total.Load())
	}
}

func TestDescriptorsOnRedisAreChargedAllOrNothingAcrossInstances(t *testing.T) {
	url := redistest.Start(t).URL()
	rules := strings.Replace(fleetRules, "200/30d", "2/d", 1)
	one, other := onRedis(t, url, rules).listen().envoy(), onRedis(t, url, rules).listen().envoy()
	const a, b = "remote_address=203.0.113.1", "remote_address=203.0.113.2"
	one.want(request(a, a), "OK: OK(0 of 2/DAY) OK(0 of 2/DAY)")
	other.want(request(b, a), "OVER_LIMIT: OK(2 of 2/DAY) OVER_LIMIT(0 of 2/DAY)")
	for descriptor, want := range map[string]string{a: "OVER_LIMIT: OVER_LIMIT(0 of 2/DAY)", b: "OK: OK(2 of 2/DAY)"} {
		req := request(descriptor)
		req.Descriptors[0].HitsAddend = wrapperspb.UInt64(0)
		one.want(req, want)
	}
	req := request(b)
	req.Descriptors[0].Limit = &ratelimitv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1, Unit: typev3.RateLimitUnit_MONTH}
	one.want(req, "OK: OK(0 of 1/MONTH)")
	other.want(req, "OVER_LIMIT: OVER_LIMIT(0 of 1/MONTH)")
}

func TestEnvoyGetsADecisionWhileRedisHangs(t *testing.T) {
	for onError, want := range map[string]rlsv3.RateLimitResponse_Code{
		"share": rlsv3.RateLimitResponse_OK, "allow": rlsv3.RateLimitResponse_OK, "refuse": rlsv3.RateLimitResponse_OVER_LIMIT,
	} {
		t.Run(onError, func(t *testing.T) {
			redis := redistest.Start(t)
			f := onRedis(t, redis.URL(), strings.Replace(fleetRules, "scope: fleet", "scope: fleet, on_store_error: "+onError, 1))
			redis.Do("CLIENT", "PAUSE", "60000", "ALL")
			defer redis.Stop()
			// A loaded machine may delay any one call, so the quickest counts.
			quickest := time.Hour
			for i := 0; i < 200 && quickest >= envoyTimeout; i++ {
				ctx, cancel := context.WithTimeout(t.Context(), envoyTimeout)
				start := time.Now()
				res, err := envoyService{f.Server}.ShouldRateLimit(ctx, request(fmt.Sprint("remote_address=203.0.113.", i)))
				quickest = min(quickest, time.Since(start))
				if cancel(); res.GetOverallCode() != want {
					t.Fatalf("got %v, %v", res, err)
				}
			}
			if quickest >= envoyTimeout {
				t.Errorf("the quickest decision took %v", quickest)
			}
		})
	}
}

// An error would make Envoy fail open, and so let the whole queue through uncharged.
func TestATurnThatComesTooLateForEnvoyIsOverTheLimit(t *testing.T) {
	redis := redistest.Start(t)
	f := onRedis(t, redis.URL(), strings.Replace(fleetRules, "200/30d", "10/s, burst: 1, max_wait: 5s", 1))
	redis.Do("CLIENT", "PAUSE", "60000", "ALL")
	defer redis.Stop()
	var callers sync.WaitGroup
	for range 4 {
		callers.Go(func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			res, err := envoyService{f.Server}.ShouldRateLimit(ctx, request("remote_address=203.0.113.1"))
			if err != nil || res.GetOverallCode() != res.GetStatuses()[0].GetCode() {
				t.Errorf("got %v, %v", res, err)
			}
		})
	}
	callers.Wait()
	if got := webtest.Status(f.box, "api").Outcomes; got.Checked+got.Limited != 5 {
		t.Errorf("the outcomes are %+v", got)
	}
}
