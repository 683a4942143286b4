package notify

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

var (
	promiseSeeds = flag.Int("promise-seeds", 1, "how many runs of each setup and rate the promise test makes")
	promiseFull  = flag.Bool("promise-full", false, "also run at 1,000 calls a second, which takes minutes")
)

// A fault is what is wrong during an outage.
type fault string

const (
	errorsAll  fault = "errors"
	errorsSome fault = "partial failure"
	hang       fault = "hang"       // calls return when it ends
	slowSpell  fault = "slow spell" // calls take 8 s
	shedding   fault = "shedding"   // of the guard "pool"
	surge      fault = "surge"      // against the limit "api"
)

// An outage is planned, and then learns the truth about itself from the calls.
type outage struct {
	fault    fault
	name     string
	from, to time.Time

	first, third, last time.Time // when its first and third bad calls began, and its last ended
	bad, affected      int64
	id                 string
	start              time.Time // as first shown
}

const (
	proxyAddress = "127.0.0.1:8080"
	appAddress   = "127.0.0.1:9001"
	otherAddress = "127.0.0.1:9002"
)

// A world is a proxy, its clients and its upstreams, on a network in memory.
type world struct {
	*testing.T
	file    config.File
	dir     string
	chat    chat
	gap     time.Duration // between requests
	network webtest.Network
	clients []*http.Client

	box   *fusebox.Box
	stop  func()
	calls sync.WaitGroup
	late  sync.Map // has the number of each request that the app has kept waiting

	mu      sync.Mutex
	outages []*outage
}

func (w *world) start() {
	log := slog.New(slog.DiscardHandler)
	n := must(New("https://chat.example/", JSON, log))
	n.webhook.client.Transport = &w.chat
	store := must(diskstore.Open(w.dir))
	box := must(fusebox.New(w.file.Rules, &fusebox.Options{Store: store, Logger: log, OnEvent: n.OnEvent}))
	p := must(proxy.New(box, *w.file.Proxy, proxy.Options{Logger: log}.WithDial(w.network.DialFrom("127.0.0.1"))))
	listener := w.network.Listen(proxyAddress)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { n.Run(ctx, box, store) })
	running.Go(func() { _ = p.Serve(ctx, listener) })
	w.box = box
	w.stop = func() {
		cancel()
		running.Wait()
		_ = box.Close()
		synctest.Wait() // so that the clients have seen their connections close
	}
}

// during returns the latest outage of a subject that has begun, and whether it goes on.
func (w *world) during(name string, at time.Time) (latest *outage, active bool) {
	for _, o := range w.outages {
		if o.name == name && !at.Before(o.from) {
			latest = o
		}
	}
	return latest, latest != nil && at.Before(latest.to)
}

// note is told of a call that began at the given time, and has just ended badly.
func (w *world) note(name string, began time.Time, affected bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	o, _ := w.during(name, time.Now())
	if o == nil {
		w.Errorf("a call to %s went wrong before any outage", name)
		return
	}
	o.begin(began)
	o.last = time.Now()
	if affected {
		o.affected++
	}
}

func (o *outage) begin(at time.Time) {
	if at.Equal(o.first) || !o.third.IsZero() {
		return
	}
	o.bad++
	switch o.bad {
	case 1:
		o.first = at
	case 3:
		o.third = at
	}
}

// serveApp is the upstream "app". A request's query is its number.
func (w *world) serveApp(res http.ResponseWriter, r *http.Request) {
	i := must(strconv.Atoi(r.URL.RawQuery))
	o, active := w.during("app", time.Now())
	wait := 20 * time.Millisecond
	switch {
	case !active:
	case o.fault == errorsAll, o.fault == errorsSome && i%4 == 0:
		res.WriteHeader(http.StatusInternalServerError)
		return
	case o.fault == hang:
		wait = time.Until(o.to) + 6*time.Second
	case o.fault == slowSpell:
		wait = 8 * time.Second
	}
	if wait > time.Second {
		w.late.Store(i, true)
		w.mu.Lock()
		o.begin(time.Now())
		w.mu.Unlock()
	}
	select {
	case <-time.After(wait):
	case <-r.Context().Done():
	}
}

// get reports whether the proxy's response was a success.
func (w *world) get(client int, target string) bool {
	r := must(http.NewRequestWithContext(w.Context(), http.MethodGet, "http://"+proxyAddress+target, nil))
	res, err := w.clients[client%len(w.clients)].Do(r)
	if err != nil {
		w.Errorf("%s: %v", target, err)
		return false
	}
	defer res.Body.Close()
	_, _ = io.Copy(io.Discard, res.Body)
	return res.StatusCode == http.StatusOK
}

func (w *world) callApp(i int) {
	began := time.Now()
	ok := w.get(i, fmt.Sprint("/?", i))
	if _, late := w.late.LoadAndDelete(i); late || !ok {
		w.note("app", began, !ok)
	}
}

// callOthers makes a request under the guard "pool" and one under the limit "api", which a fault leaves no room for.
func (w *world) callOthers() {
	now := time.Now()
	request := func(name, target string) {
		w.calls.Go(func() {
			if !w.get(0, target) {
				w.note(name, now, true)
			}
		})
	}
	request("pool", "/pool")
	if _, active := w.during("pool", now); active {
		request("pool", "/pool")
	}
	calls := 1
	if _, active := w.during("api", now); active {
		calls = 3
	}
	for range calls {
		request("api", fmt.Sprint("/api?user=", now.UnixNano()))
	}
}

// look checks what an operator is told at this instant.
func (w *world) look() {
	synctest.Wait()
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.box.Status()
	headline := health.Merge(health.Judged(s), nil, nil).Headline
	for _, o := range w.outages {
		i := slices.IndexFunc(s.Incidents, func(in fusebox.Incident) bool { return in.Name == o.name })
		latest, active := w.during(o.name, s.Time)
		if latest != o {
			continue
		}
		if i < 0 {
			due := !o.third.IsZero() && s.Time.Sub(o.first) > 10*time.Second && s.Time.After(o.third)
			if o.fault == slowSpell && w.gap > time.Second { // only its return shows a call to be slow
				due = due && s.Time.Sub(o.third) > 8*time.Second
			}
			if (due || o.id != "") && (active || s.Time.Sub(o.last) < 15*time.Second) {
				w.Fatalf("%s from %s does not show at %s: %s; after %q",
					o.fault, clockOf(o.first), clockOf(s.Time), headline, w.chat.texts())
			}
			continue
		}
		in := s.Incidents[i]
		if o.id == "" {
			o.id = in.ID
			o.start = in.Start
		}
		if in.ID != o.id || !in.Start.Equal(o.start) || headline == "All clear" {
			w.Fatalf("%s was %s from %s; at %s: %s, %+v", o.fault, o.id, clockOf(o.start), clockOf(s.Time), headline, in)
		}
	}
}

func clockOf(t time.Time) string { return t.UTC().Format("04:05.000") }

// run makes calls until the end, and restarts the service once.
func (w *world) run(restart, end time.Time) {
	nextLook, nextOthers := time.Now(), time.Now()
	for i, nextCall := 0, time.Now(); time.Now().Before(end); {
		if !restart.IsZero() && time.Now().After(restart) {
			restart = time.Time{}
			w.calls.Wait()
			w.stop()
			w.start()
			nextCall = time.Now()
		}
		if !time.Now().Before(nextCall) {
			n := i
			w.calls.Go(func() { w.callApp(n) })
			i++
			nextCall = nextCall.Add(w.gap)
		}
		if !time.Now().Before(nextOthers) {
			w.callOthers()
			nextOthers = time.Now().Add(max(w.gap, 200*time.Millisecond))
		}
		if !time.Now().Before(nextLook) {
			w.look()
			nextLook = time.Now().Add(time.Second)
		}
		time.Sleep(time.Until(slices.MinFunc([]time.Time{nextCall, nextOthers, nextLook}, time.Time.Compare)))
	}
	w.calls.Wait()
}

// plan has the faults follow each other at "app", and overlap those of "pool" and "api".
func (w *world) plan(random *rand.Rand, faults []fault) (restart, end time.Time) {
	between := func(least, most time.Duration) time.Duration {
		return least + time.Duration(random.Int64N(int64(most-least)))
	}
	// Few calls take longer to show trouble, and to show that it is over.
	length, rest := max(20*time.Second, 24*w.gap), max(55*time.Second, 40*w.gap)
	end = time.Now().Add(15*time.Second + 4*w.gap)
	for i, f := range faults {
		from := end.Add(between(0, time.Second))
		o := &outage{fault: f, name: "app", from: from, to: from.Add(between(length, length*3/2))}
		w.outages = append(w.outages, o)
		if i < 2 {
			from = from.Add(between(0, length/2))
			other := outage{fault: shedding, name: "pool", from: from, to: from.Add(length)}
			if i == 1 {
				other.fault = surge
				other.name = "api"
			}
			w.outages = append(w.outages, &other)
		}
		if f == errorsAll {
			restart = o.to.Add(-length / 5)
		}
		end = o.to.Add(rest)
	}
	return restart, end.Add(time.Second)
}

func (w *world) checkRecord() {
	all := must(w.box.Incidents(w.Context()))
	if len(all) != len(w.outages) || len(w.chat.texts()) != 2*len(all) {
		w.Errorf("%d outages made %d incidents, and these messages: %q", len(w.outages), len(all), w.chat.texts())
	}
	within := max(time.Second, w.gap) + time.Millisecond
	for _, o := range w.outages {
		i := slices.IndexFunc(all, func(in fusebox.Incident) bool { return in.ID == o.id })
		if i < 0 {
			w.Fatalf("%s is not in the record", o.fault)
		}
		in := all[i]
		rightTimes := in.Start.Sub(o.first).Abs() <= within && in.End.Sub(o.last).Abs() <= within
		if !rightTimes || !in.Start.Equal(o.start) || in.Affected != o.affected || in.State != fusebox.Recovered {
			w.Errorf("%s from %s to %s affected %d; recorded from %s to %s, with %d, %s: %+v",
				o.fault, clockOf(o.first), clockOf(o.last), o.affected,
				clockOf(in.Start), clockOf(in.End), in.Affected, in.State, in.States)
		}
		ends := func(m message) bool { return m.Incident == in.ID && m.Status == resolved && m.Affected == o.affected }
		if !slices.ContainsFunc(w.chat.messages, ends) {
			w.Errorf("no message gives the end of %s, with %d calls: %q", o.fault, o.affected, w.chat.texts())
		}
	}
}

// promiseSetups returns rules files for a proxy in front of "app". Each also has the routes /pool and /api.
func promiseSetups(t *testing.T) map[string]config.File {
	t.Helper()
	parse := func(text string) config.File {
		return must(config.Parse("fusebox.yaml", []byte(strings.ReplaceAll(text, "\t", " "))))
	}
	filled := strings.NewReplacer("{{.Listen}}", proxyAddress, `{{printf "%q" .Upstream}}`, "http://"+appAddress)
	const app = `url: "http://` + appAddress + `"`
	setups := map[string]config.File{
		"starter": parse(filled.Replace(string(must(os.ReadFile("../../cmd/fusebox/starter.yaml.tmpl"))))),
		"breaker": parse(`{guards: {app: {breaker: {}}},
			proxy: {upstreams: {app: {` + app + `, guard: app}}, routes: [{match: /, to: [app]}]}}`),
		"no guard": parse(`{proxy: {upstreams: {app: {` + app + `}}, routes: [{match: /, to: [app]}]}}`),
	}
	for name, file := range setups {
		others := parse(`{
			limits: {api: {rate: 1/s, by: query.user}},
			guards: {api: {limits: [api]}, pool: {bulkhead: {max: 1}}},
			proxy: {
				upstreams: {other: {url: "http://` + otherAddress + `"}},
				routes: [{match: /pool, guard: pool, to: [other]}, {match: /api, guard: api, to: [other]}]}}`)
		maps.Copy(others.Rules.Limits, file.Rules.Limits)
		maps.Copy(others.Rules.Guards, file.Rules.Guards)
		others.Rules.Switches = file.Rules.Switches
		maps.Copy(others.Proxy.Upstreams, file.Proxy.Upstreams)
		others.Proxy.Routes = append(others.Proxy.Routes, file.Proxy.Routes...)
		setups[name] = others
	}
	return setups
}

func promiseRates() []float64 {
	if *promiseFull {
		return []float64{0.2, 3, 30, 1000}
	}
	return []float64{0.2, 3, 30}
}

func TestEachOutageIsOneTrueIncidentAndTwoMessages(t *testing.T) {
	for name, setup := range promiseSetups(t) {
		for _, rate := range promiseRates() {
			for seed := range *promiseSeeds {
				t.Run(fmt.Sprint(name, "/", rate, "/", seed), func(t *testing.T) {
					random := rand.New(rand.NewPCG(uint64(seed), uint64(rate*10)+uint64(len(name))))
					faults := []fault{errorsAll, errorsSome, hang, slowSpell, hang}
					random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
					runWorld(t, setup, rate, random, faults)
				})
			}
		}
	}
}

func TestAHealthyRunHasNoIncident(t *testing.T) {
	for name, setup := range promiseSetups(t) {
		for _, rate := range promiseRates() {
			t.Run(fmt.Sprint(name, "/", rate), func(t *testing.T) { runWorld(t, setup, rate, nil, nil) })
		}
	}
}

func runWorld(t *testing.T, setup config.File, rate float64, random *rand.Rand, faults []fault) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{T: t, file: setup, dir: t.TempDir(), gap: time.Duration(float64(time.Second) / rate)}
		for i := range 50 {
			w.clients = append(w.clients, w.network.Client(t, fmt.Sprint("192.0.2.", i)))
		}
		w.network.Serve(t, appAddress, http.HandlerFunc(w.serveApp))
		w.network.Serve(t, otherAddress, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
			time.Sleep(time.Millisecond)
		}))
		w.start()
		defer func() {
			w.calls.Wait()
			w.stop()
		}()
		restart, end := w.plan(random, faults)
		if faults == nil {
			restart = end
			end = end.Add(2 * time.Minute)
		}
		w.run(restart, end)
		w.checkRecord()
	})
}
