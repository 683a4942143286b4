package demo

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
)

const (
	workers      = 20
	inStock      = 7
	maxIdleConns = 2000 // enough for a surge, so that the demo measures the shop and not dialling
)

// A network is loopback, or in tests one that can run in fake time.
type network struct {
	listen func(ctx context.Context) (net.Listener, error)
	dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

func loopback() network {
	return network{
		listen: func(ctx context.Context) (net.Listener, error) {
			return new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		},
		dial: new(net.Dialer).DialContext,
	}
}

// A shop is a front and the services behind it, each an HTTP server.
type shop struct {
	client  *http.Client
	servers []*http.Server
	urls    map[string]string // of the front and the services

	// guard returns the zero Guard, which lets everything through, in a shop without Fusebox.
	guard     func(name string) fusebox.Guard
	busy      chan struct{} // holds one value for each busy worker
	lastStock *fusebox.LastGood[string, int]

	mu     sync.Mutex
	healed chan struct{} // inventory responds once this is closed; nil while it is healthy
}

func openShop(ctx context.Context, nw network, guard func(string) fusebox.Guard, guarded bool) (*shop, error) {
	s := &shop{
		client:    &http.Client{Transport: &http.Transport{DialContext: nw.dial, MaxIdleConnsPerHost: maxIdleConns}},
		urls:      map[string]string{},
		guard:     guard,
		busy:      make(chan struct{}, workers),
		lastStock: fusebox.NewLastGood[string, int](10*time.Minute, 1),
	}
	for name, handler := range map[string]http.Handler{
		"account":   takes(10 * time.Millisecond),
		"payment":   takes(27 * time.Millisecond),
		"history":   takes(10 * time.Millisecond),
		"inventory": s.unlessHung(takes(10 * time.Millisecond)),
		"catalogue": takes(49 * time.Millisecond),
		"front":     s.front(guarded),
	} {
		listener, err := nw.listen(ctx)
		if err != nil {
			s.close()
			return nil, fmt.Errorf("the demo's shop needs ports on 127.0.0.1: %w", err)
		}
		server := &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}
		s.servers, s.urls[name] = append(s.servers, server), "http://"+listener.Addr().String()
		go func() { _ = server.Serve(listener) }() // a server that stops shows as lost requests
	}
	return s, nil
}

func (s *shop) close() {
	s.hang(false)
	for _, server := range s.servers {
		_ = server.Close() // only the listener's error, and it is not used again
	}
	s.client.CloseIdleConnections()
}

func (s *shop) front(guarded bool) http.Handler {
	var gate fusebox.Guard
	if guarded {
		gate = s.guard("shop")
	}
	enter := func(p fusebox.Priority, work func(context.Context, http.Header) error) http.Handler {
		return fusehttp.Middleware(gate, &fusehttp.Options{Priority: func(*http.Request) fusebox.Priority { return p }})(s.worker(work))
	}
	lookUp := func(ctx context.Context, _ http.Header) error { return s.call(ctx, "catalogue") }
	browse := enter(fusebox.Low, lookUp)

	mux := http.NewServeMux()
	mux.Handle("POST /pay", enter(fusebox.Critical, s.pay))
	mux.Handle("GET /stock", enter(fusebox.Normal, s.stock))
	mux.Handle("GET /product", enter(fusebox.Normal, lookUp))
	mux.Handle("POST /cart", enter(fusebox.Normal, lookUp))
	mux.Handle("GET /suggestions", fusehttp.Middleware(s.guard("suggestions"), nil)(browse))
	mux.Handle("GET /search", fusehttp.Middleware(s.guard("search"), nil)(browse))
	return mux
}

// worker runs work on one of the shared workers, first come first served. As in most servers,
// a worker that has started does not notice that the customer has left.
func (s *shop) worker(work func(context.Context, http.Header) error) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case s.busy <- struct{}{}:
			defer func() { <-s.busy }()
		case <-r.Context().Done():
			return
		}
		if err := work(context.WithoutCancel(r.Context()), w.Header()); err != nil {
			fusehttp.Refuse(w, r, err)
		}
	})
}

func (s *shop) pay(ctx context.Context, _ http.Header) error {
	for _, service := range []string{"account", "payment", "history"} {
		if err := s.guard(service).Do(ctx, func(ctx context.Context) error { return s.call(ctx, service) }); err != nil {
			return err
		}
	}
	return nil
}

// stock calls inventory. If that fails, it serves the last good count, and says how old that is.
func (s *shop) stock(ctx context.Context, header http.Header) error {
	count, age, err := s.lastStock.Get(ctx, s.guard("inventory"), "lamp", func(ctx context.Context) (int, error) {
		return inStock, s.call(ctx, "inventory")
	})
	if header.Set("In-Stock", strconv.Itoa(count)); age > 0 {
		header.Set("Age", strconv.Itoa(int(age.Seconds())))
	}
	return err
}

func (s *shop) call(ctx context.Context, service string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.urls[service], http.NoBody)
	if err != nil {
		return err
	}
	res, err := s.client.Do(req)
	if err != nil {
		return err
	}
	return res.Body.Close()
}

func takes(d time.Duration) http.Handler {
	return http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(d) })
}

func (s *shop) unlessHung(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		healed := s.healed
		s.mu.Unlock()
		if healed != nil {
			select {
			case <-healed:
			case <-r.Context().Done():
				return
			}
		}
		next.ServeHTTP(w, r)
	})
}

// hang makes inventory stop responding, or respond again.
func (s *shop) hang(on bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case on && s.healed == nil:
		s.healed = make(chan struct{})
	case !on && s.healed != nil:
		close(s.healed)
		s.healed = nil
	}
}
