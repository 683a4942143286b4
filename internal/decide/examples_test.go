package decide

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	bootstrapv3 "github.com/envoyproxy/go-control-plane/envoy/config/bootstrap/v3"
	ratelimitfilterv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/ratelimit/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/http/router/v3"
	managerv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/filters/network/http_connection_manager/v3"
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/upstreams/http/v3"
	"go.yaml.in/yaml/v3"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const examples = "../../examples/gateways"

var quotaHeaders = []string{"X-RateLimit-Limit", "X-RateLimit-Remaining", "X-RateLimit-Reset", "RateLimit-Policy", "RateLimit"}

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	webtest.Must(t, err)
	return string(data)
}

// A site is a copy of the examples that differs only in its ports, with an app and a decision service behind it.
type site struct {
	*fixture
	dir, gateway, app string
	ports             *strings.Replacer
	appRequests       atomic.Int64
}

func newSite(f *fixture) *site {
	t := f.t
	s := &site{fixture: f.listen(), dir: t.TempDir()}
	s.app = webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) {
		s.appRequests.Add(1)
		body, _ := io.ReadAll(r.Body)
		if strings.HasSuffix(r.URL.Path, "/own-quota") {
			for _, name := range quotaHeaders {
				w.Header().Set(name, "777")
			}
		}
		if status := map[string]int{"/forbidden": 403, "/broken": 500}[r.URL.Path]; status != 0 {
			w.WriteHeader(status)
		}
		w.Header()["Seen-Baggage"] = r.Header["Baggage"]
		fmt.Fprintf(w, "app: %s %s %s", r.Method, r.RequestURI, body)
	})
	port := func(addr string) string { return addr[strings.LastIndexByte(addr, ':'):] }
	free := [2]string{testtool.FreeAddress(t), testtool.FreeAddress(t)}
	s.gateway = "http://" + free[0]
	s.ports = strings.NewReplacer(":8080", port(free[0]), ":8083", port(free[1]), ":8082", port(s.addr), ":9000", port(s.app))
	for _, name := range []string{"nginx.conf", "Caddyfile", "traefik.yml", "traefik-routes.yml", "worker.py", "worker.mjs"} {
		s.write(name, s.ports.Replace(readFile(t, examples, name)))
	}
	return s
}

func (s *site) write(name, text string) {
	webtest.Must(s.t, os.WriteFile(filepath.Join(s.dir, name), []byte(text), 0o600))
}

func (s *site) command(words ...string) *exec.Cmd {
	cmd := exec.Command(testtool.Need(s.t, words[0]), words[1:]...)
	cmd.Dir, cmd.Env = s.dir, append(os.Environ(), "XDG_CONFIG_HOME="+s.dir, "XDG_DATA_HOME="+s.dir, "no_proxy=127.0.0.1")
	return cmd
}

// start runs a gateway by the command that the manual gives, and waits until it reaches the app.
func (s *site) start(command string) {
	t := s.t
	if !strings.Contains(readFile(t, "../../docs/reference/gateways.md"), "`"+command+"`") {
		t.Errorf("the manual lacks the command %q", command)
	}
	var log bytes.Buffer
	cmd := s.command(strings.Fields(command)...)
	cmd.Stdout, cmd.Stderr = &log, &log
	webtest.Must(t, cmd.Start())
	t.Cleanup(func() {
		cmd.Process.Signal(syscall.SIGTERM)
		if cmd.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	client := webtest.Client(t, false)
	webtest.Eventually(t, "the gateway serves", func() bool { return strings.HasPrefix(webtest.Get(client, s.gateway).Text, "app:") })
	client.CloseIdleConnections()
	s.appRequests.Store(0)
}

// exampleRules slows the example's refill, so that none happens during a test.
func exampleRules(t *testing.T) string {
	return strings.Replace(readFile(t, examples, "fusebox.yaml"), "5/min", "5/5h", 1)
}

const nginx = "nginx -p . -e stderr -c nginx.conf"

func TestTheGatewayExamples(t *testing.T) {
	for _, gateway := range []struct {
		command, rejection string
		quota, failsOpen   bool
	}{
		{nginx, "Too Many Requests", true, true},
		{"caddy run", `"rule":"per-client"`, true, true},
		{"traefik --configFile traefik.yml", `"rule":"per-client"`, false, false},
	} {
		t.Run(strings.Fields(gateway.command)[0], func(t *testing.T) {
			t.Parallel()
			s := newSite(newFixture(t, exampleRules(t), nil))
			s.start(gateway.command)
			client := webtest.Client(t, false)
			post := func(headers ...string) webtest.Result {
				return webtest.Do(client, http.MethodPost, s.gateway+"/api/pay?id=1", strings.NewReader("order"), headers...)
			}
			webtest.Get(client, s.gateway+"/other", "Baggage: a=1", "Baggage: fusebox=forged").
				Want(t, 200, "app: GET /other", "X-RateLimit-Limit: ", "Retry-After: ", "Seen-Baggage: ")
			webtest.Get(client, s.gateway+"/forbidden").Want(t, 403, "app:")
			for left := 4; left >= 0; left-- {
				res := post(fmt.Sprintf("X-Forwarded-For: 203.0.113.%d", left)).Want(t, 200, "app: POST /api/pay?id=1 order")
				if gateway.quota {
					res.Want(t, 200, "", "X-RateLimit-Limit: 5", fmt.Sprint("X-RateLimit-Remaining: ", left), `RateLimit-Policy: "per-client";q=5;w=18000`)
				}
			}
			for _, header := range []string{
				"Accept: */*", "X-Forwarded-For: 203.0.113.9", "X-Real-IP: 203.0.113.9", "X-Forwarded-Uri: /other", "Content-Type: application/grpc",
				"Connection: X-Forwarded-Uri, X-Forwarded-For", "Fusebox-Status: 200",
			} {
				res := post(header).Want(t, 429, gateway.rejection, "Fusebox-Reason: limited", "X-RateLimit-Remaining: 0")
				if !regexp.MustCompile(`^3[56]\d\d$`).MatchString(res.Header.Get("Retry-After")) {
					t.Errorf("with %s, Retry-After is %q", header, res.Header.Get("Retry-After"))
				}
			}
			res := webtest.Dial(t, s.gateway).Send("GET /api/x HTTP/1.1\nHost: shop\nX-Odd: \x01\n\n").ReadResponse()
			if res.Err != nil || res.StatusCode < 400 {
				t.Errorf("a header that Fusebox cannot read was taken for an outage: %+v", res)
			}

			webtest.Must(t, s.reload(`{switches: {s: {state: off}}, guards: {g: {switch: s}}, decide: {routes: [{match: "POST 127.0.0.1/api/", guard: g}]}}`))
			post("X-Forwarded-Method: GET", "X-Forwarded-Host: other").Want(t, 503, "", "Fusebox-Reason: degraded")
			if n := s.appRequests.Load(); n != 7 {
				t.Errorf("the app got %d requests, and 7 were admitted", n)
			}

			if s.stop(); gateway.failsOpen {
				post().Want(t, 200, "app: POST /api/pay?id=1 order", "X-RateLimit-Limit: ")
			} else {
				post().Want(t, 500, "")
			}
		})
	}
}

func TestNginxAndCaddyFailOpenWhenFuseboxHangs(t *testing.T) {
	for _, command := range []string{nginx, "caddy run"} {
		t.Run(strings.Fields(command)[0], func(t *testing.T) {
			t.Parallel()
			s := newSite(newFixture(t, exampleRules(t), nil))
			s.start(command)
			s.override(fusebox.Override{Kind: fusebox.KindFault, Name: "api", Delay: time.Minute})
			webtest.Do(webtest.Client(t, false), http.MethodPost, s.gateway+"/api/pay", strings.NewReader("order")).Want(t, 200, "app: POST /api/pay order")
			webtest.WaitForOutcomes(t, s.box, "api", fusebox.Outcomes{Neutral: 1})
		})
	}
}

func TestAClientGetsOneOfEachQuotaHeaderWhenTheAppSetsThemToo(t *testing.T) {
	for _, command := range []string{nginx, "caddy run"} {
		t.Run(strings.Fields(command)[0], func(t *testing.T) {
			t.Parallel()
			s := newSite(newFixture(t, exampleRules(t), nil))
			s.start(command)
			for path, wantApps := range map[string]bool{"/api/own-quota": false, "/unlimited/own-quota": true} {
				res := webtest.Get(webtest.Client(t, false), s.gateway+path).Want(t, 200, "app:")
				for _, name := range quotaHeaders {
					if got := res.Header.Values(name); len(got) != 1 || got[0] == "" || (got[0] == "777") != wantApps {
						t.Errorf("%s has %s: %q", path, name, got)
					}
				}
			}
		})
	}
}

func TestNginxChargesOnceAcrossAnInternalRedirect(t *testing.T) {
	s := newSite(newFixture(t, exampleRules(t), nil))
	s.write("nginx.conf", strings.Replace(readFile(t, s.dir, "nginx.conf"), "location / {", "location /api/ { try_files /none /index.php; }\nlocation / {", 1))
	s.start(nginx)
	webtest.Get(webtest.Client(t, false), s.gateway+"/api/x").Want(t, 200, "app: GET /index.php", "X-RateLimit-Remaining: 4")
	s.wantOutcomes("api", fusebox.Outcomes{Checked: 1})
}

func TestTheWorkerExamplesOpenABreaker(t *testing.T) {
	for program, script := range map[string]string{"python3": "worker.py", "node": "worker.mjs"} {
		t.Run(program, func(t *testing.T) {
			t.Parallel()
			s := newSite(newFixture(t, strings.Replace(exampleRules(t), "{consecutive: 3}", "{consecutive: 2, open_for: 1h}", 1), nil))
			for _, step := range [][2]string{{"/", "200"}, {"/forbidden", "403"}, {"/broken", "failed: HTTP"}, {"/broken", "failed: HTTP"}, {"/", "503: The service has been failing"}} {
				out, err := s.command(program, script, "reports", s.app+step[0]).CombinedOutput()
				if !strings.Contains(string(out), step[1]) || (err == nil) != (len(step[1]) == 3) {
					t.Errorf("%s: %v, %s; want %s", step[0], err, out, step[1])
				}
			}
			s.wantOutcomes("reports", fusebox.Outcomes{Success: 2, Failure: 2, Open: 1})
		})
	}
}

func TestTheManualsCurlCommandsWork(t *testing.T) {
	testtool.Need(t, "curl")
	s := newSite(newFixture(t, exampleRules(t), nil))
	for _, block := range regexp.MustCompile("(?s)\n```sh\n(.*?)```").FindAllStringSubmatch(readFile(t, "../../docs/reference/gateways.md"), -1) {
		if out, err := s.command("sh", "-c", s.ports.Replace(block[1])).Output(); err != nil || !bytes.HasPrefix(out, []byte("HTTP/1.1 200")) {
			t.Errorf("%s: %v\n%s", block[1], err, out)
		}
	}
	s.wantOutcomes("api", fusebox.Outcomes{Checked: 1})
	s.wantOutcomes("reports", fusebox.Outcomes{Failure: 1})
}

func TestTheEnvoyExampleIsValidAndItsDescriptorIsLimited(t *testing.T) {
	var tree map[string]any
	webtest.Must(t, yaml.Unmarshal([]byte(readFile(t, examples, "envoy.yml")), &tree))
	text, err := json.Marshal(tree)
	webtest.Must(t, err)
	var bootstrap bootstrapv3.Bootstrap
	webtest.Must(t, protojson.Unmarshal(text, &bootstrap))

	var domain, key string
	webtest.Must(t, protorange.Range(bootstrap.ProtoReflect(), func(v protopath.Values) error { // it also enters each typed_config
		message, ok := v.Index(-1).Value.Interface().(protoreflect.Message)
		if !ok {
			return nil
		}
		switch m := message.Interface().(type) {
		case *ratelimitfilterv3.RateLimit:
			domain = m.GetDomain()
		case *managerv3.HttpConnectionManager:
			key = m.GetRouteConfig().GetVirtualHosts()[0].GetRoutes()[0].GetRoute().GetRateLimits()[0].GetActions()[0].GetGenericKey().GetDescriptorValue()
		}
		if m, ok := message.Interface().(interface{ ValidateAll() error }); ok {
			return m.ValidateAll()
		}
		return nil
	}))
	req := request("generic_key=" + key + ",remote_address=203.0.113.1")
	req.Domain, req.HitsAddend = domain, 5
	f := newFixture(t, exampleRules(t), nil).listen()
	f.envoy().want(req, "OK: OK(0 of 24/DAY)")
	f.get("/auth", "X-Forwarded-Uri: /api/", "X-Forwarded-For: 203.0.113.1").Want(t, 429, "")
}
