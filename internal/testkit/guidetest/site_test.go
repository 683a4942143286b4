package guidetest

import (
	"bytes"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/decide"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// The addresses that the guide uses. Here they are in memory.
const (
	proxyAddress  = "127.0.0.1:8080"
	appAddress    = "127.0.0.1:9000"
	secondAddress = "127.0.0.1:9001"
)

// A site is an app with one rules file in front of it.
type site struct {
	t       *testing.T
	box     *fusebox.Box
	draw    *rand.Rand
	issuer  jwttest.Key
	network webtest.Network
	clients sync.Map // of *http.Client, by number
	app     atomic.Pointer[http.HandlerFunc]
	reached atomic.Int64 // requests that got to the app
}

// newSite starts a site in fake time, five minutes before the peak that sale.md plans. Its app is healthy.
func newSite(t *testing.T, rules string, withFolder bool) *site {
	t.Helper()
	time.Sleep(time.Until(time.Date(2030, 11, 10, 15, 45, 0, 0, time.UTC)))
	if !withFolder {
		return newSiteOn(t, rules, nil)
	}
	store, err := diskstore.Open(t.TempDir())
	webtest.Must(t, err)
	return newSiteOn(t, rules, store)
}

func newSiteOn(t *testing.T, rules string, store fusebox.Store) *site {
	t.Helper()
	file, err := config.Parse("fusebox.yaml", []byte(rules))
	webtest.Must(t, err)
	box, err := fusebox.New(file.Rules, &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	t.Cleanup(func() { box.Close() })

	s := &site{t: t, box: box, draw: rand.New(rand.NewPCG(1, 1)), issuer: jwttest.NewKey(t, "1")}
	s.become(healthyApp)
	for _, address := range []string{appAddress, secondAddress} {
		s.network.Serve(t, address, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			s.reached.Add(1)
			(*s.app.Load())(w, r)
		}))
	}
	switch {
	case file.Proxy != nil:
		s.startProxy(*file.Proxy)
	case file.Decide != nil:
		s.startGateway(*file.Decide)
	default:
		s.startGoService()
	}
	return s
}

func (s *site) startProxy(cfg section.Proxy) {
	if cfg.JWT != nil {
		// The printed URL is a placeholder, and keys are not fetched over this network.
		cfg.JWT.JWKS = filepath.Join(s.t.TempDir(), "jwks.json")
		webtest.Must(s.t, os.WriteFile(cfg.JWT.JWKS, jwttest.Set(s.t, s.issuer), 0o600))
	}
	opts := proxy.Options{Logger: slog.New(slog.DiscardHandler)}.WithDial(s.network.DialFrom("127.0.0.1"))
	p, err := proxy.New(s.box, cfg, opts)
	webtest.Must(s.t, err)
	listener, ended := s.network.Listen(proxyAddress), make(chan error)
	go func() { ended <- p.Serve(s.t.Context(), listener) }()
	s.t.Cleanup(func() { webtest.Must(s.t, <-ended) })
}

// startGateway stands in for a gateway that uses forward-auth.
func (s *site) startGateway(cfg section.Decide) {
	decisions, err := decide.New(s.box, cfg, slog.New(slog.DiscardHandler), nil)
	webtest.Must(s.t, err)
	forward := forwarder(s.network.Client(s.t, "127.0.0.1").Transport)
	s.network.Serve(s.t, proxyAddress, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		client, _, _ := strings.Cut(r.RemoteAddr, ":")
		ask, answer := httptest.NewRequestWithContext(r.Context(), "GET", "http://127.0.0.1/auth", nil), httptest.NewRecorder()
		ask.RemoteAddr = "127.0.0.1:1"
		ask.Header = http.Header{
			"X-Forwarded-For": {client}, "X-Forwarded-Method": {r.Method},
			"X-Forwarded-Host": {r.Host}, "X-Forwarded-Uri": {r.RequestURI},
		}
		decisions.ServeHTTP(answer, ask)
		if answer.Code == http.StatusOK {
			forward.ServeHTTP(w, r)
			return
		}
		maps.Copy(w.Header(), answer.Header())
		w.WriteHeader(answer.Code)
		answer.Body.WriteTo(w)
	}))
}

// startGoService uses the guards as examples/service does, and passes every request on to its dependency.
func (s *site) startGoService() {
	base := s.network.Client(s.t, "127.0.0.1").Transport
	transport := fusehttp.Transport(s.box.Guard("inventory"), &fusehttp.TransportOptions{Base: base})
	s.network.Serve(s.t, proxyAddress, fusehttp.Middleware(s.box.Guard("api"), nil)(forwarder(transport)))
}

// forwarder passes requests on to the app. httputil's would stop fake time, since it writes under a mutex.
func forwarder(transport http.RoundTripper) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		req, _ := http.NewRequestWithContext(r.Context(), r.Method, "http://"+appAddress+r.RequestURI, bytes.NewReader(body))
		res, err := transport.RoundTrip(req)
		if err != nil {
			fusehttp.Refuse(w, r, err)
			return
		}
		defer res.Body.Close()
		maps.Copy(w.Header(), res.Header)
		w.WriteHeader(res.StatusCode)
		io.Copy(w, res.Body)
	})
}

// become changes how the app behaves.
func (s *site) become(app http.HandlerFunc) { s.app.Store(&app) }

// client returns the client with a number, which has an address of its own.
func (s *site) client(n int) *http.Client {
	c, ok := s.clients.Load(n)
	if !ok {
		c, _ = s.clients.LoadOrStore(n, s.network.Client(s.t, fmt.Sprint("203.0.", 113+n/256, ".", n%256)))
	}
	return c.(*http.Client)
}

func (s *site) get(client int, path string, headers ...string) webtest.Result {
	return webtest.Get(s.client(client), "http://"+proxyAddress+path, headers...)
}

func (s *site) post(client int, path, body string, headers ...string) webtest.Result {
	headers = append([]string{"Content-Type: application/json"}, headers...)
	return webtest.Do(s.client(client), "POST", "http://"+proxyAddress+path, strings.NewReader(body), headers...)
}

func (s *site) override(o fusebox.Override) {
	s.t.Helper()
	_, err := s.box.Override(s.t.Context(), o)
	webtest.Must(s.t, err)
}

// A tally counts responses by their outcome: a status, with its Fusebox-Reason if it has one, as in "503 open".
type tally map[string]int

func outcome(res webtest.Result) string {
	if res.Err != nil {
		return res.Err.Error()
	}
	return strings.TrimSpace(fmt.Sprint(res.StatusCode, " ", res.Header.Get(httpguard.ReasonHeader)))
}

// start sends so many requests a second, at random times, whatever becomes of them. Its result waits for them all.
func (s *site) start(rate float64, lasting time.Duration, send func(n int) webtest.Result) (wait func() tally) {
	var (
		all  sync.WaitGroup
		mu   sync.Mutex
		got  = tally{}
		draw = rand.New(rand.NewPCG(s.draw.Uint64(), 1))
	)
	all.Go(func() {
		for n, began := 0, time.Now(); time.Since(began) < lasting; n++ {
			all.Go(func() {
				res := send(n)
				mu.Lock()
				defer mu.Unlock()
				got[outcome(res)]++
			})
			time.Sleep(time.Duration(draw.ExpFloat64() / rate * float64(time.Second)))
		}
	})
	return func() tally {
		all.Wait()
		return got
	}
}

// browse sends 20 requests a second for a page, from ten clients.
func (s *site) browse(lasting time.Duration, path string, headers ...string) tally {
	return s.start(20, lasting, func(n int) webtest.Result { return s.get(1+n%10, path, headers...) })()
}

// want checks that at least this share of the responses had one outcome.
func (s *site) want(what string, got tally, share float64, outcome string) {
	s.t.Helper()
	total := 0
	for _, n := range got {
		total += n
	}
	if total == 0 || float64(got[outcome]) < share*float64(total) {
		s.t.Errorf("%s: got %v, want %.0f%% of %q", what, got, 100*share, outcome)
	}
}

func brokenApp(w http.ResponseWriter, r *http.Request) {
	io.Copy(io.Discard, r.Body)
	w.WriteHeader(http.StatusInternalServerError)
}

// smallApp serves requests in order of arrival, so many at a time.
func smallApp(workers int, latency time.Duration) http.HandlerFunc {
	busy := make(chan struct{}, workers)
	return func(http.ResponseWriter, *http.Request) {
		busy <- struct{}{}
		time.Sleep(latency)
		<-busy
	}
}
