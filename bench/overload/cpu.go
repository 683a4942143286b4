package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/failsafe-go/failsafe-go/adaptivelimiter"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
	"github.com/fusebox/fusebox/internal/testkit/apptest"
)

// A surge follows a short time of light load. It is measured from its first request.
const (
	lightLoad     = 0.4 // of the capacity
	lightFor      = time.Second
	criticalShare = 0.1
	surgeDeadline = time.Second
)

// overloadNode puts proxies before a Node app that computes, on one core.
func overloadNode(s settings) error {
	return compareInSurge(s, func(f front, send func(context.Context, string)) error {
		server := func(address string) apptest.Server { return onFirstCore(apptest.Node(address)) }
		return throughFront(s, server, f, send)
	})
}

// overloadGo runs a Go server that computes, on one core. The protection is a middleware inside it.
func overloadGo(s settings) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	return compareInSurge(s, func(f front, send func(context.Context, string)) error {
		server := func(address string) apptest.Server {
			return onFirstCore(apptest.Server{Address: address, Command: []string{
				self, "-serve", address, "-only", f.name, "-procs", strconv.Itoa(s.procs),
				"-compute", s.compute.String(), "-wait", s.wait.String(),
			}})
		}
		return withServer(server, func(ctx context.Context, url string) error {
			send(ctx, url)
			return nil
		})
	})
}

func onFirstCore(s apptest.Server) apptest.Server {
	s.Command = append([]string{"taskset", "-c", "0"}, s.Command...)
	return s
}

// compareInSurge prints a row for each front. Serve starts the front and its server, and gives send their URL.
func compareInSurge(s settings, serve func(f front, send func(context.Context, string)) error) error {
	others := fmt.Sprint("1-", runtime.NumCPU()-1)
	if out, err := exec.Command("taskset", "-apc", others, strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
		return fmt.Errorf("leaving the first core to the server: %w: %s", err, out)
	}
	capacity := 1 / s.compute.Seconds()
	fmt.Printf("%v of CPU a request: at most %.0f a second.\n", s.compute, capacity)
	fmt.Printf("After %v of light load, %.0f a second for %v. Deadline %v.\n\n",
		lightFor, s.times*capacity, s.duration, surgeDeadline)
	printHeading("critical", "low")
	for _, f := range s.chosen(untunedFronts()) {
		err := serve(f, func(ctx context.Context, url string) {
			critical, low := surge(ctx, s, url, capacity)
			printRow(f.name, s.duration, &critical, &low)
		})
		if err != nil {
			return fmt.Errorf("%s: %w", f.name, err)
		}
	}
	return nil
}

func surge(ctx context.Context, s settings, url string, capacity float64) (critical, low openloop.Stats) {
	client := &http.Client{Transport: newTransport()}
	defer client.CloseIdleConnections()
	flow := func(path string, load float64) *openloop.Flow {
		return &openloop.Flow{
			Client: client, Method: http.MethodGet, URL: fmt.Sprint(url, path, "?compute=", s.compute.Seconds()*1000),
			Rate: load * capacity, Random: s.random, Deadline: surgeDeadline,
		}
	}
	var flows sync.WaitGroup
	start := time.Now().Add(lightFor)
	flows.Go(func() { flow(lowPath, lightLoad).Run(ctx, start.Add(-lightFor), lightFor) })
	flows.Go(func() { critical = flow(criticalPath, s.times*criticalShare).Run(ctx, start, s.duration) })
	flows.Go(func() { low = flow(lowPath, s.times*(1-criticalShare)).Run(ctx, start, s.duration) })
	flows.Wait()
	return critical, low
}

// serveGo is the server of the scenario go, behind the protection that -only names.
func serveGo(address string, s settings) error {
	runtime.GOMAXPROCS(s.procs)
	rounds := roundsFor(s.compute)
	var handler http.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(s.wait)
		fmt.Fprintf(w, "%x", hash(rounds))
	})
	switch ctx := context.Background(); s.only {
	case "fusebox":
		auto := fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}}
		box, err := newBox(ctx, fusebox.Rules{Guards: map[string]fusebox.Policy{"server": auto}})
		if err != nil {
			return err
		}
		handler = fusehttp.Middleware(box.Guard("server"), &fusehttp.Options{Priority: priorityOf})(handler)
	case "failsafe":
		handler = behindFailsafe(ctx, handler, adaptivelimiter.NewBuilder[struct{}](), time.Second)
	}
	return http.ListenAndServe(address, handler)
}

func priorityOf(r *http.Request) fusebox.Priority {
	if r.URL.Path == criticalPath {
		return fusebox.Critical
	}
	return fusebox.Low
}

// roundsFor returns how many rounds of hash take the given time, when nothing else takes the core.
func roundsFor(d time.Duration) int {
	const rounds = 2000
	fastest := time.Duration(math.MaxInt64)
	for range 100 {
		start := time.Now()
		hash(rounds)
		fastest = min(fastest, time.Since(start))
	}
	return int(rounds * d / fastest)
}

func hash(rounds int) (sum [sha256.Size]byte) {
	for range rounds {
		sum = sha256.Sum256(sum[:])
	}
	return sum
}
