package decide

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestQuotaHeadersAreTheSameOverHTTP1AndH2C(t *testing.T) {
	const rules = `{limits: {"é \"x\"": {rate: 2/30d, algorithm: sliding-window}}, guards: {g: {limits: ["é \"x\""]}}, decide: {routes: [{match: /, guard: g}]}}`
	var seen [2][]string
	for i, h2c := range []bool{false, true} {
		f, client := newFixture(t, rules, nil).listen(), webtest.Client(t, h2c)
		for _, path := range []string{"/v1/check", "/v1/acquire", "/auth", "/auth/nginx"} {
			res := webtest.Do(client, http.MethodPost, "http://"+f.addr+path, strings.NewReader(`{"guard": "g"}`), "X-Forwarded-Uri: /")
			res.Want(t, res.StatusCode, "", "X-RateLimit-Limit: 2")
			left, _, _ := strings.Cut(res.Header.Get("Ratelimit"), ";t=") // the time may differ by a second
			seen[i] = append(seen[i], fmt.Sprint(res.StatusCode, res.Header["X-Ratelimit-Remaining"], len(res.Header["X-Ratelimit-Reset"]), res.Header["Ratelimit-Policy"], left))
		}
	}
	if !reflect.DeepEqual(seen[0], seen[1]) {
		t.Errorf("HTTP/1 has %q, and h2c has %q", seen[0], seen[1])
	}
}

func TestAQuotaGoesOnlyToItsOwnResponse(t *testing.T) {
	f := newFixture(t, strings.Replace(apiRules, "2/h", "4/h", 1), nil).listen()
	c, err := net.Dial("tcp", f.addr)
	webtest.Must(t, err)
	defer c.Close()
	auth := func(method, target string) string {
		return method + " /auth HTTP/1.1\r\nHost: f\r\nX-Forwarded-Uri: " + target + "\r\n\r\n"
	}
	const body = `{"guard": "api", "labels": {"ip": "127.0.0.1"}}`
	post := func(path string) string {
		return fmt.Sprintf("POST %s HTTP/1.1\r\nHost: f\r\nExpect: 100-continue\r\nContent-Length: %d\r\n\r\n%s", path, len(body), body)
	}
	_, err = io.WriteString(c, auth("GET", "/api/")+auth("GET", "/other")+post("/v1/check")+"GET /v1/openapi.json HTTP/1.1\r\nHost: f\r\n\r\n"+
		auth("HEAD", "/api/")+post("/v1/acquire")+auth("GET", "/api/")+"not HTTP\r\n\r\n")
	webtest.Must(t, err)
	responses := bufio.NewReader(c)
	for i, want := range []string{"200 [3]", "200 []", "100 []", "200 [2]", "200 []", "200 [1]", "100 []", "200 [0]", "429 [0]", "400 []"} {
		request := &http.Request{Method: http.MethodGet}
		if want == "200 [1]" {
			request.Method = http.MethodHead
		}
		res, err := http.ReadResponse(responses, request)
		webtest.Must(t, err)
		_, err = io.Copy(io.Discard, res.Body)
		webtest.Must(t, err)
		if got := fmt.Sprint(res.StatusCode, res.Header["X-Ratelimit-Remaining"]); got != want {
			t.Errorf("response %d is %s, want %s", i, got, want)
		}
	}
}

func TestStreamsOfOneConnectionGetTheirOwnQuotas(t *testing.T) {
	f, client := newFixture(t, workerRules, nil).listen(), webtest.Client(t, true)
	var workers sync.WaitGroup
	for cost := range 10 {
		workers.Go(func() {
			body := fmt.Sprintf(`{"guard": "api", "labels": {"user": %d}, "cost": %[1]d}`, cost)
			webtest.Do(client, http.MethodPost, "http://"+f.addr+"/v1/check", strings.NewReader(body)).Want(t, 200, "", "X-RateLimit-Remaining: "+strconv.Itoa(10-cost))
		})
	}
	workers.Wait()
}

// An admission must not touch its response writer, even to ask for the header map, which net/http would then copy.
func TestAnAdmissionAllocatesLittle(t *testing.T) {
	f := newFixture(t, strings.Replace(apiRules, "2/h", "1000000/s", 1), nil)
	for path, most := range map[string]float64{"/auth": 0, "/v1/check": 3} {
		body, c := strings.NewReader(`{"guard": "api", "labels": {"ip": "203.0.113.1"}}`), &conn{peer: parsePeer("127.0.0.1:1")}
		r := httptest.NewRequestWithContext(withConn(context.Background(), c), http.MethodPost, path, body)
		r.Header = http.Header{"X-Forwarded-Uri": {"/api/x?a=1"}, "X-Forwarded-For": {"203.0.113.1"}}
		got := testing.AllocsPerRun(100, func() {
			body.Seek(0, io.SeekStart)
			f.ServeHTTP(nil, r)
		})
		if got > most || !strings.Contains(string(c.quota), "Ratelimit: ") {
			t.Errorf("%s allocates %v times, want %v; its headers are %q", path, got, most, c.quota)
		}
	}
}
