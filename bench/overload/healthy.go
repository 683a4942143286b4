package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"
	"text/template"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/proxy"
	"github.com/fusebox/fusebox/internal/testkit/apptest"
)

// healthyMix sends real servers a load that they have room for, of which a protection should reject nothing.
// The servers are mostly idle, so all runs go at once.
func healthyMix(s settings) error {
	fmt.Printf("Health checks, then %v of quick and slow endpoints, bursts and slow clients.\n\n", s.duration)
	var (
		runs sync.WaitGroup
		mu   sync.Mutex
		rows []string
		errs []error
	)
	for program, server := range apptest.Servers() {
		for _, f := range s.chosen([]front{{"fusebox", starterFront}, {"failsafe", failsafeFront}}) {
			runs.Go(func() {
				var result apptest.Result
				err := throughFront(s, server, f, func(ctx context.Context, url string) {
					result = apptest.HealthyLoad(ctx, url, s.duration)
				})
				mu.Lock()
				defer mu.Unlock()
				errs = append(errs, err)
				rows = append(rows, fmt.Sprintf("%-10s%-10s%s", f.name, program, losses(result)))
			})
		}
	}
	runs.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	slices.Sort(rows)
	for _, row := range rows {
		fmt.Println(row)
	}
	return nil
}

func losses(r apptest.Result) string {
	total, causes := 0, ""
	for _, cause := range slices.Sorted(maps.Keys(r.Lost)) {
		total += r.Lost[cause]
		causes += fmt.Sprintf("; %d of %s", r.Lost[cause], cause)
	}
	return fmt.Sprintf("lost %d of %d%s", total, r.Sent, causes)
}

// starterFront is the proxy of fusebox serve, with the rules that fusebox init writes.
// Only the limit for each client is raised, since one address stands in for all users.
func starterFront(ctx context.Context, upstream string, s settings) (http.Handler, error) {
	starter, err := template.ParseFiles(s.starter)
	if err != nil {
		return nil, err
	}
	var text bytes.Buffer
	if err := starter.Execute(&text, map[string]string{"Listen": "127.0.0.1:0", "Upstream": upstream}); err != nil {
		return nil, err
	}
	rules := bytes.Replace(text.Bytes(), []byte("rate: 100/s"), []byte("rate: 100000/s"), 1)
	file, err := config.Parse(s.starter, rules)
	if err != nil {
		return nil, err
	}
	box, err := newBox(ctx, file.Rules)
	if err != nil {
		return nil, err
	}
	return proxy.New(box, *file.Proxy, proxy.Options{Logger: quiet()})
}

// throughFront calls send with the URL of a front that stands before a server of its own.
func throughFront(s settings, server func(string) apptest.Server, f front, send func(context.Context, string)) error {
	return withServer(server, func(ctx context.Context, upstream string) error {
		handler, err := f.build(ctx, upstream, s)
		if err != nil {
			return err
		}
		front := httptest.NewServer(handler)
		defer front.Close()
		send(ctx, front.URL)
		return nil
	})
}

// withServer runs a server on a free port for as long as use takes.
func withServer(server func(address string) apptest.Server, use func(ctx context.Context, url string) error) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	dir, err := os.MkdirTemp("", "overload")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().String()
	if err := listener.Close(); err != nil {
		return err
	}
	stop, err := server(address).Start(ctx, dir)
	if err != nil {
		return err
	}
	defer stop()
	return use(ctx, "http://"+address)
}
