package decide

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const envoyRules = `
limits:
  user: {rate: 3/h, by: user}
  all: {rate: 5/d}
  inner: {rate: 1/h, by: files.2}
  paced: {rate: 1/s, max_wait: 5s}
switches: {s: {}}
guards:
  user: {limits: [user], switch: s}
  all: {limits: [all]}
  inner: {limits: [inner]}
  paced: {limits: [paced]}
decide:
  envoy:
    - {domain: edge, descriptor: [user], guard: user}
    - {domain: edge, descriptor: [user=monitor]}
    - {domain: edge, descriptor: [path=/up*], guard: all}
    - {domain: edge, descriptor: [files, files], guard: inner}
    - {domain: edge, descriptor: [partner], guard: all, replaces: [user]}
    - {domain: edge, descriptor: [paced], guard: paced}
`

// request takes descriptors written as "key=value,key=value".
func request(descriptors ...string) *rlsv3.RateLimitRequest {
	req := &rlsv3.RateLimitRequest{Domain: "edge"}
	for _, text := range descriptors {
		d := new(ratelimitv3.RateLimitDescriptor)
		for entry := range strings.SplitSeq(text, ",") {
			key, value, _ := strings.Cut(entry, "=")
			d.Entries = append(d.Entries, &ratelimitv3.RateLimitDescriptor_Entry{Key: key, Value: value})
		}
		req.Descriptors = append(req.Descriptors, d)
	}
	return req
}

func (f *fixture) dial(opts ...grpc.DialOption) *grpc.ClientConn {
	f.t.Helper()
	conn, err := grpc.NewClient(f.addr, append(opts, grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	webtest.Must(f.t, err)
	f.t.Cleanup(func() { conn.Close() })
	return conn
}

// envoy is a client that waits long enough for a loaded machine.
type envoy struct {
	t      *testing.T
	client rlsv3.RateLimitServiceClient
}

func (f *fixture) envoy() envoy { return envoy{f.t, rlsv3.NewRateLimitServiceClient(f.dial())} }

func (e envoy) send(req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	ctx, cancel := context.WithTimeout(e.t.Context(), webtest.MaxWait)
	defer cancel()
	return e.client.ShouldRateLimit(ctx, req)
}

// want compares the overall code, and each descriptor's with what is left of its limit.
func (e envoy) want(req *rlsv3.RateLimitRequest, want string) *rlsv3.RateLimitResponse {
	e.t.Helper()
	res, err := e.send(req)
	webtest.Must(e.t, err)
	webtest.Must(e.t, res.ValidateAll())
	got := res.GetOverallCode().String() + ":"
	for _, s := range res.GetStatuses() {
		if got += " " + s.GetCode().String(); s.GetCurrentLimit() != nil {
			got += fmt.Sprintf("(%d of %d/%v)", s.GetLimitRemaining(), s.GetCurrentLimit().GetRequestsPerUnit(), s.GetCurrentLimit().GetUnit())
		}
	}
	if got != want {
		e.t.Errorf("got %s, want %s", got, want)
	}
	return res
}

func TestDescriptorsAreChargedAllOrNothing(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	e.want(request("user=a", "other=x", "path=/up/1", "user=monitor"), "OK: OK(2 of 3/HOUR) OK OK(4 of 5/DAY) OK")
	e.want(request("user=a", "user=b"), "OK: OK(1 of 3/HOUR) OK(2 of 3/HOUR)")
	e.want(request("user=a"), "OK: OK(0 of 3/HOUR)")
	res := e.want(request("path=/up/2", "user=b", "user=a"), "OVER_LIMIT: OK(4 of 5/DAY) OK(2 of 3/HOUR) OVER_LIMIT(0 of 3/HOUR)")
	if h := res.GetResponseHeadersToAdd(); len(h) != 2 || h[0].GetValue() != "limited" || h[1].GetKey() != "Retry-After" {
		t.Errorf("the headers are %v", h)
	}
	if wait := res.GetStatuses()[2].GetDurationUntilReset().AsDuration(); wait < 19*time.Minute || wait > 20*time.Minute {
		t.Errorf("the wait is %v", wait)
	}
	e.want(request("path=/up/3"), "OK: OK(3 of 5/DAY)")
}

func TestOneCounterInSeveralDescriptorsIsNeverExceeded(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	res, err := e.send(request("user=a", "user=a", "user=a", "user=a"))
	if err != nil || res.GetOverallCode() != rlsv3.RateLimitResponse_OVER_LIMIT {
		t.Fatalf("four hits under a limit of three: %v, %v", res, err)
	}
	e.want(request("user=a"), "OK: OK(2 of 3/HOUR)")
}

func TestRepeatedKeysReplacedGuardsAndOtherDomains(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	e.want(request("files=a,files=x"), "OK: OK(0 of 1/HOUR)")
	e.want(request("files=a,files=y"), "OK: OK(0 of 1/HOUR)")
	e.want(request("files=b,files=x"), "OVER_LIMIT: OVER_LIMIT(0 of 1/HOUR)")
	e.want(request("user=a", "partner=p"), "OK: OK OK(4 of 5/DAY)")
	elsewhere := request("files=a,files=x")
	elsewhere.Domain = "other"
	e.want(elsewhere, "OK: OK")
}

func TestAKeySpeltIPSuppliesTheLabelIP(t *testing.T) {
	e := newFixture(t, `{limits: {l: {rate: 1/h, by: ip}}, guards: {g: {limits: [l]}}, decide: {envoy: [{domain: edge, descriptor: [IP], guard: g}]}}`, nil).listen().envoy()
	e.want(request("IP=203.0.113.1"), "OK: OK(0 of 1/HOUR)")
	e.want(request("IP=203.0.113.2"), "OK: OK(0 of 1/HOUR)")
}

func TestHitsAddendIsTheCost(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	req := request("user=a", "path=/up")
	req.HitsAddend = 3
	req.Descriptors[1].HitsAddend = wrapperspb.UInt64(0)
	e.want(req, "OK: OK(0 of 3/HOUR) OK(5 of 5/DAY)")
	req.Descriptors[0].HitsAddend = wrapperspb.UInt64(0)
	e.want(req, "OVER_LIMIT: OVER_LIMIT(0 of 3/HOUR) OK(5 of 5/DAY)")

	req = request("path=/up")
	req.Descriptors[0].HitsAddend = wrapperspb.UInt64(1 << 63)
	if res, err := e.send(req); res.GetOverallCode() != rlsv3.RateLimitResponse_OVER_LIMIT {
		t.Errorf("a huge cost: %v, %v", res, err)
	}
	req.Descriptors[0].IsNegativeHits = true
	e.want(req, "OK: OK")
	e.want(request("path=/up"), "OVER_LIMIT: OVER_LIMIT(0 of 5/DAY)")
}

func TestNegativeHitsAreNeitherChargedNorRefunded(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	e.want(request("path=/up"), "OK: OK(4 of 5/DAY)")
	req := withHits(request("path=/up"), 1)
	req.Descriptors[0].IsNegativeHits = true
	e.want(req, "OK: OK")
	e.want(request("path=/up"), "OK: OK(3 of 5/DAY)")
}

// withHits gives the first descriptor hits of its own.
func withHits(req *rlsv3.RateLimitRequest, hits uint64) *rlsv3.RateLimitRequest {
	req.Descriptors[0].HitsAddend = wrapperspb.UInt64(hits)
	return req
}

func TestReportedUsageIsChargedIntoBoundedDebt(t *testing.T) {
	for _, scope := range []string{"instance", "fleet"} {
		t.Run(scope, func(t *testing.T) {
			var store fusebox.Store
			if scope == "fleet" {
				store = patientStore(t, redistest.Start(t).URL())
			}
			f := newFixture(t, `{limits: {l: {rate: 1000/30d, algorithm: sliding-log, by: user, scope: `+scope+`}},
				guards: {g: {limits: [l]}}, decide: {envoy: [{domain: edge, descriptor: [user], guard: g}]}}`, store)
			e := f.listen().envoy()
			admits := func(user string, hits uint64) bool {
				res, err := e.send(withHits(request("user="+user), hits))
				webtest.Must(t, err)
				return res.GetOverallCode() == rlsv3.RateLimitResponse_OK
			}
			served := 0
			for range 50 {
				if admits("a", 0) {
					served++
					admits("a", 300)
				}
			}
			admits("b", 1<<40)
			for user, want := range map[string]int64{"a": 1200, "b": 4000} {
				if d, err := f.box.Limiter("l").Peek(t.Context(), user); d.Spent != want || served != 4 {
					t.Errorf("4 calls fit and %d were served; %s spent %d (%v), want %d", served, user, d.Spent, err, want)
				}
			}
		})
	}
}

func TestReportedUsageIsChargedWhenAnotherDescriptorIsRejected(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	e.want(withHits(request("user=a"), 3), "OK: OK(0 of 3/HOUR)")
	e.want(withHits(request("path=/up", "user=a"), 2), "OVER_LIMIT: OK(3 of 5/DAY) OVER_LIMIT(0 of 3/HOUR)")
	e.want(request("path=/up"), "OK: OK(2 of 5/DAY)")
}

// latin1Codec sends each # as the byte for é, as Envoy would and Go's own codec will not.
type latin1Codec struct{ encoding.CodecV2 }

func (c latin1Codec) Marshal(v any) (mem.BufferSlice, error) {
	wire, err := c.CodecV2.Marshal(v)
	return mem.BufferSlice{mem.SliceBuffer(bytes.ReplaceAll(wire.Materialize(), []byte("#"), []byte("\xe9")))}, err
}

func TestAValueThatIsNotUTF8IsCountedAsItIs(t *testing.T) {
	f := newFixture(t, envoyRules, nil).listen()
	codec := grpc.ForceCodecV2(latin1Codec{encoding.GetCodecV2("proto")})
	e := envoy{t, rlsv3.NewRateLimitServiceClient(f.dial(grpc.WithDefaultCallOptions(codec)))}
	e.want(withHits(request("user=caf#", "user=café", "path=/up#"), 2), "OK: OK(1 of 3/HOUR) OK(2 of 3/HOUR) OK(4 of 5/DAY)")
	if d, err := f.box.Limiter("user").Peek(t.Context(), "caf\xe9"); d.Spent != 2 {
		t.Errorf("the key has spent %d (%v), want 2", d.Spent, err)
	}
}

func TestWhatMakesEnvoyFailOpenIsLoggedOnce(t *testing.T) {
	f := newFixture(t, envoyRules, nil)
	var log bytes.Buffer
	f.log = slog.New(slog.NewTextHandler(&log, nil))
	e := f.listen().envoy()
	for range 2 {
		f.post(rlsv3.RateLimitService_ShouldRateLimit_FullMethodName, "", "Content-Type: application/grpc").Want(t, 505, "HTTP/2")
		e.send(&rlsv3.RateLimitRequest{})
	}
	f.stop()
	for _, want := range []string{"appProtocol: grpc", "the request has no domain"} {
		if strings.Count(log.String(), want) != 1 {
			t.Errorf("want %q once in the log:\n%s", want, &log)
		}
	}
}

func TestADescriptorMayBringItsOwnLimit(t *testing.T) {
	e := newFixture(t, envoyRules, nil).listen().envoy()
	req := request("user=a")
	req.Descriptors[0].Limit = &ratelimitv3.RateLimitDescriptor_RateLimitOverride{RequestsPerUnit: 1, Unit: typev3.RateLimitUnit_YEAR}
	e.want(req, "OK: OK(0 of 1/YEAR)")
	e.want(req, "OVER_LIMIT: OVER_LIMIT(0 of 1/YEAR)")
	e.want(request("user=b"), "OK: OK(2 of 3/HOUR)")
}

func TestASwitchRejectsItsOwnDescriptorAndChargesNoOther(t *testing.T) {
	f := newFixture(t, envoyRules, nil).listen()
	e := f.envoy()
	f.override(fusebox.Override{Kind: fusebox.KindSwitch, Name: "s", State: fusebox.Off})
	if res := e.want(request("path=/up", "user=a"), "OVER_LIMIT: OK OVER_LIMIT"); res.GetResponseHeadersToAdd()[0].GetValue() != "degraded" {
		t.Errorf("the headers are %v", res.GetResponseHeadersToAdd())
	}
	e.want(request("path=/up"), "OK: OK(4 of 5/DAY)")
	f.wantOutcomes("all", fusebox.Outcomes{Checked: 1, Neutral: 1})
	f.wantOutcomes("user", fusebox.Outcomes{Degraded: 1})
}

func TestEnvoyWaitsInAQueueOnlyAsItsDeadlineAllows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		service, start := envoyService{newFixture(t, envoyRules, nil).Server}, time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		service.ShouldRateLimit(ctx, request("paced=1"))
		res, err := service.ShouldRateLimit(ctx, request("paced=1"))
		if res.GetOverallCode() != rlsv3.RateLimitResponse_OVER_LIMIT || time.Since(start) != 0 {
			t.Errorf("after %v: %v, %v", time.Since(start), res, err)
		}
		res, err = service.ShouldRateLimit(t.Context(), request("paced=1"))
		if res.GetOverallCode() != rlsv3.RateLimitResponse_OK || time.Since(start) != time.Second {
			t.Errorf("with no deadline, after %v: %v, %v", time.Since(start), res, err)
		}
	})
}

func TestEnvoysRequestsAreBounded(t *testing.T) {
	f := newFixture(t, envoyRules, nil).listen()
	e := f.envoy()
	unitless := request("user=a", "user=b")
	unitless.Descriptors[1].Limit = new(ratelimitv3.RateLimitDescriptor_RateLimitOverride)
	for want, req := range map[string]*rlsv3.RateLimitRequest{
		"no domain":       {},
		"the most is 64":  request(slices.Repeat([]string{"user=a"}, maxDescriptors+1)...),
		"the most is 16":  request("user=a", strings.Repeat("a=b,", 16)+"a=b"),
		"needs a unit":    unitless,
		"larger than max": request("user=" + strings.Repeat("x", maxMessageBytes)),
	} {
		if _, err := e.send(req); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	f.wantOutcomes("user", fusebox.Outcomes{})
	e.want(request("user="+strings.Repeat("x", 60<<10)), "OK: OK(2 of 3/HOUR)")

	webtest.Must(t, f.reload("decide: {allow: [10.0.0.0/8]}"))
	if _, err := e.send(request("user=a")); status.Code(err) != codes.PermissionDenied {
		t.Errorf("a peer that is not allowed got %v", err)
	}
}

func TestRatesAreSpeltInEnvoysUnits(t *testing.T) {
	for text, want := range map[string]string{
		"5/s": "5 0 SECOND", "5/10s": "30 0 MINUTE", "5/120m": "60 0 DAY", "5/7d": "5 0 WEEK", "5/month": "5 0 MONTH",
		"5/100ms": "50 0 SECOND", "10000000000/d": "4294967295 0 DAY",
	} {
		rate, err := fusebox.ParseRate(text)
		webtest.Must(t, err)
		spelt := envoyRate("l", rate)
		if got := fmt.Sprint(spelt.GetRequestsPerUnit(), spelt.GetUnitMultiplier().GetValue(), spelt.GetUnit()); got != want {
			t.Errorf("%s is %s, want %s", text, got, want)
		}
	}
}

func TestHealthFailsWhileDrainingAndAWatchEndsAtShutdown(t *testing.T) {
	f := newFixture(t, envoyRules, nil).listen()
	watch, err := healthv1.NewHealthClient(f.dial()).Watch(t.Context(), &healthv1.HealthCheckRequest{Service: rlsv3.RateLimitService_ServiceDesc.ServiceName})
	webtest.Must(t, err)
	for _, want := range []healthv1.HealthCheckResponse_ServingStatus{healthv1.HealthCheckResponse_SERVING, healthv1.HealthCheckResponse_NOT_SERVING} {
		if res, err := watch.Recv(); res.GetStatus() != want {
			t.Fatalf("got %v, %v; want %v", res, err, want)
		}
		f.Drain()
	}
	f.envoy().want(request("user=a"), "OK: OK(2 of 3/HOUR)")
	f.stop()
	if _, err := watch.Recv(); err == nil || status.Code(err) == codes.Unavailable {
		t.Errorf("the watch was cut off, not ended: %v", err)
	}
}
