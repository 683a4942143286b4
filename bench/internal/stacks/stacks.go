// Package stacks has the middleware that is compared, for the benchmarks with a server and without one.
package stacks

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/go-chi/httprate"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/rules"
)

// A Stack is one library's middleware around [Hello].
type Stack struct {
	Name string
	// New returns a handler that admits every request or, if reject is set, only the first.
	New func(reject bool) (http.Handler, error)
}

// Hello is the handler behind every stack.
func Hello(w http.ResponseWriter, _ *http.Request) {
	_, _ = io.WriteString(w, "hello\n") // the client reports what fails
}

// ByAddress have a limit by client address. Fusebox comes first.
func ByAddress() []Stack {
	return []Stack{
		{"fusebox", func(reject bool) (http.Handler, error) { return guarded(reject, "by: ip", "") }},
		{"httprate", func(reject bool) (http.Handler, error) {
			n, per := rate(reject)
			return httprate.LimitBy(n, per, func(r *http.Request) (string, error) {
				ip, _, err := net.SplitHostPort(r.RemoteAddr)
				return httprate.CanonicalizeIP(ip), err
			})(http.HandlerFunc(Hello)), nil
		}},
	}
}

// WithTimeout have a limit, a breaker and a timeout. Fusebox comes first.
func WithTimeout() []Stack {
	return []Stack{
		{"fusebox", func(reject bool) (http.Handler, error) {
			return guarded(reject, "", "breaker: {}, timeout: 10s")
		}},
		{"failsafehttp", func(reject bool) (http.Handler, error) {
			n, per := rate(reject)
			return failsafehttp.NewHandler(http.HandlerFunc(Hello),
				ratelimiter.NewBursty[*http.Response](uint(n), per), //nolint:bodyclose // it is only a type
				circuitbreaker.NewWithDefaults[*http.Response](),    //nolint:bodyclose // likewise
				timeout.New[*http.Response](10*time.Second),         //nolint:bodyclose // likewise
			), nil
		}},
	}
}

// Bare has no middleware, and so rejects nothing.
func Bare() Stack {
	return Stack{"bare handler", func(bool) (http.Handler, error) { return http.HandlerFunc(Hello), nil }}
}

func rate(reject bool) (n int, per time.Duration) {
	if reject {
		return 1, 24 * time.Hour
	}
	return 1_000_000_000, time.Second
}

func guarded(reject bool, limit, policy string) (http.Handler, error) {
	n, per := rate(reject)
	const file = "{limits: {l: {rate: %d/%v, %s}}, guards: {g: {limits: [l], %s}}}"
	r, err := rules.Parse(fmt.Appendf(nil, file, n, per, limit, policy))
	if err != nil {
		return nil, err
	}
	box, err := fusebox.New(r, &fusebox.Options{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	return fusehttp.Middleware(box.Guard("g"), nil)(http.HandlerFunc(Hello)), nil
}
