package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/go-chi/chi/v5"
	"google.golang.org/grpc"
	"google.golang.org/grpc/interop/grpc_testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/bench/internal/stacks"
	"github.com/fusebox/fusebox/fusegrpc"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/fusesql"
)

// The adapters run here with no network, in front of something that responds at once.

// statusWriter is a ResponseWriter that keeps only the status and the header.
type statusWriter struct {
	header http.Header
	status int
}

func (w *statusWriter) Header() http.Header         { return w.header }
func (w *statusWriter) Write(p []byte) (int, error) { return len(p), nil }
func (w *statusWriter) WriteHeader(status int)      { w.status = status }

func serving(handler http.Handler, reject bool) call {
	request := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/stock/7", nil)
	serve := func(int) bool {
		w := &statusWriter{header: http.Header{}, status: http.StatusOK}
		handler.ServeHTTP(w, request)
		return (w.status != http.StatusOK) == reject
	}
	serve(0) // spends the only permit of a limit that is to reject
	return serve
}

func middleware(all []stacks.Stack, reject bool) (contenders []contender) {
	for _, s := range all {
		handler, err := s.New(reject)
		check(err)
		contenders = append(contenders, contender{s.Name, serving(handler, reject)})
	}
	return contenders
}

// chiByRoute compares Use, where the route has to be looked up, with With, where chi has done that.
func chiByRoute() []contender {
	box := newBox(fmt.Sprintf("{limits: {l: {rate: %d/s, by: route}}, guards: {g: {limits: [l]}}}", plenty))
	guard := fusehttp.Middleware(box.Guard("g"), nil)
	use, with := chi.NewRouter(), chi.NewRouter()
	use.Use(guard)
	use.Get("/stock/{id}", stacks.Hello)
	with.With(guard).Get("/stock/{id}", stacks.Hello)
	return []contender{{"fusebox, Use", serving(use, false)}, {"fusebox, With", serving(with, false)}}
}

// limitAndBreaker returns a guard and the same policies of failsafe-go's. If reject is set, their limits are spent.
func limitAndBreaker[R any](reject bool) (fusebox.Guard, []failsafe.Policy[R]) {
	n, per := plenty, time.Second
	if reject {
		n, per = 1, time.Hour
	}
	box := newBox(fmt.Sprintf("{limits: {l: {rate: %d/%v}}, guards: {g: {limits: [l], breaker: {}}}}", n, per))
	limiter := ratelimiter.NewBursty[R](uint(n), per)
	box.Limiter("l").Allow("")
	limiter.TryAcquirePermit()
	return box.Guard("g"), []failsafe.Policy[R]{limiter, circuitbreaker.NewWithDefaults[R]()}
}

// withBare adds the call without any guard, unless the work is to reject.
func withBare(reject bool, bare call, contenders ...contender) []contender {
	if reject {
		return contenders
	}
	return append(contenders, contender{"bare", bare})
}

type instantServer struct{}

func (instantServer) RoundTrip(*http.Request) (*http.Response, error) {
	body := io.NopCloser(strings.NewReader("hello\n"))
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: body}, nil
}

func sending(rt http.RoundTripper, reject bool) call {
	request, err := http.NewRequestWithContext(context.Background(), http.MethodGet, "http://stock.example/", nil)
	check(err)
	return func(int) bool {
		res, err := rt.RoundTrip(request)
		if err != nil {
			return reject
		}
		_, err = io.Copy(io.Discard, res.Body)
		return errors.Join(err, res.Body.Close()) == nil && !reject
	}
}

func transport(reject bool) []contender {
	g, policies := limitAndBreaker[*http.Response](reject) //nolint:bodyclose // it is only a type
	ours := fusehttp.Transport(g, &fusehttp.TransportOptions{Base: instantServer{}})
	return withBare(reject, sending(instantServer{}, false),
		contender{"fusebox", sending(ours, reject)},
		contender{"failsafehttp", sending(failsafehttp.NewRoundTripper(instantServer{}, policies...), reject)})
}

func classify() []contender {
	g := newBox("guards: {g: {breaker: {}}}").Guard("g")
	with := func(classify func(*http.Response) error) call {
		opts := &fusehttp.TransportOptions{Base: instantServer{}, Classify: classify}
		return sending(fusehttp.Transport(g, opts), false)
	}
	return []contender{
		{"fusebox, reading the body", with(func(res *http.Response) error {
			_, err := io.Copy(io.Discard, res.Body)
			return err
		})},
		{"fusebox, no Classify", with(nil)},
	}
}

// method is one that a .proto file declares, as an application's are.
const method = grpc_testing.TestService_UnaryCall_FullMethodName

func grpcClient(reject bool) []contender {
	ctx := context.Background()
	g, policies := limitAndBreaker[any](reject)
	invoke := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return nil }
	calling := func(intercept grpc.UnaryClientInterceptor) call {
		return func(int) bool { return (intercept(ctx, method, nil, nil, nil, invoke) != nil) == reject }
	}
	return []contender{
		{"fusebox", calling(fusegrpc.UnaryClientInterceptor(g, nil))},
		{"failsafegrpc", calling(failsafegrpc.NewUnaryClientInterceptor(policies...))},
	}
}

func grpcServer(reject bool) []contender {
	ctx, info := context.Background(), &grpc.UnaryServerInfo{FullMethod: method}
	g, policies := limitAndBreaker[any](reject)
	handle := func(_ context.Context, request any) (any, error) { return request, nil }
	calling := func(intercept grpc.UnaryServerInterceptor) call {
		return func(int) bool {
			_, err := intercept(ctx, "lamp", info, handle)
			return (err != nil) == reject
		}
	}
	return []contender{
		{"fusebox", calling(fusegrpc.UnaryServerInterceptor(g, nil))},
		{"failsafegrpc", calling(failsafegrpc.NewUnaryServerInterceptor(policies...))},
	}
}

// instantDatabase is a connector, and its connection. Every query finds one row.
type instantDatabase struct{}

func (d instantDatabase) Connect(context.Context) (driver.Conn, error) { return d, nil }
func (instantDatabase) Driver() driver.Driver                          { return nil }
func (instantDatabase) Prepare(string) (driver.Stmt, error)            { return nil, errors.ErrUnsupported }
func (instantDatabase) Begin() (driver.Tx, error)                      { return nil, errors.ErrUnsupported }
func (instantDatabase) Close() error                                   { return nil }

func (instantDatabase) QueryContext(context.Context, string, []driver.NamedValue) (driver.Rows, error) {
	return new(oneRow), nil
}

type oneRow struct{ read bool }

func (*oneRow) Columns() []string { return []string{"count"} }
func (*oneRow) Close() error      { return nil }

func (r *oneRow) Next(row []driver.Value) error {
	if r.read {
		return io.EOF
	}
	r.read = true
	row[0] = int64(7)
	return nil
}

func sqlQuery(reject bool) []contender {
	ctx := context.Background()
	g, _ := limitAndBreaker[any](reject)
	querying := func(c driver.Connector, reject bool) call {
		db := sql.OpenDB(c)
		return func(int) bool {
			var count int
			err := db.QueryRowContext(ctx, "SELECT count FROM stock WHERE item = $1", "lamp").Scan(&count)
			return (err != nil) == reject
		}
	}
	return []contender{
		{"fusebox", querying(fusesql.Connector(instantDatabase{}, g, nil), reject)},
		{"bare, admitted", querying(instantDatabase{}, false)},
	}
}
