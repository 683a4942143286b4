// Package decide is the decision service of fusebox serve: forward-auth for
// gateways, Envoy's rate-limit service, and a JSON API for workers, on one listener.
package decide

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

const (
	maxHeaderBytes = 64 << 10
	readTimeout    = 10 * time.Second
	idleTimeout    = 2 * time.Minute
	shutdownGrace  = 5 * time.Second
)

// A Server makes decisions under the guards of a Box.
type Server struct {
	box       *fusebox.Box
	log       *slog.Logger
	accessLog *accesslog.Writer
	snapshot  atomic.Pointer[snapshot]
	permits   permitTable
	grpc      *grpc.Server
	health    *health.Server
	// Nothing but the log tells of these: nginx hides the response, and Envoy fails open.
	forbiddenPeer, grpcOverHTTP1, grpcError warning
}

// New returns a server for the rules that box has now. Change them only together with [Server.Prepare].
// Either log may be nil.
func New(box *fusebox.Box, cfg section.Decide, log *slog.Logger, accessLog *accesslog.Writer) (*Server, error) {
	s := &Server{
		box: box, log: cmp.Or(log, slog.Default()), permits: permitTable{most: maxPermits, open: map[string]*openPermit{}},
		health: health.NewServer(), accessLog: accessLog,
		grpc: grpc.NewServer(
			grpc.MaxRecvMsgSize(maxMessageBytes), grpc.ForceServerCodecV2(envoyCodec{encoding.GetCodecV2(proto.Name)}),
		),
	}
	rlsv3.RegisterRateLimitServiceServer(s.grpc, envoyService{s})
	healthv1.RegisterHealthServer(s.grpc, s.health)
	s.health.SetServingStatus(rlsv3.RateLimitService_ServiceDesc.ServiceName, healthv1.HealthCheckResponse_SERVING)
	activate, err := s.Prepare(box.Rules(), cfg)
	if err != nil {
		return nil, err
	}
	activate()
	return s, nil
}

// Listen opens the address that the decide section names.
func (s *Server) Listen(ctx context.Context) (net.Listener, error) {
	return new(net.ListenConfig).Listen(ctx, "tcp", s.snapshot.Load().cfg.Address())
}

// Drain makes the gRPC health service report NOT_SERVING. Decisions go on.
func (s *Server) Drain() { s.health.Shutdown() }

// Serve serves until ctx ends. Then it lets the requests under way finish, and ends the permits that are still open.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	server := NewHTTPServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == healthv1.Health_Watch_FullMethodName { // it never ends by itself, and would hold up the shutdown
			watching, stop := context.WithCancel(r.Context())
			defer stop()
			defer context.AfterFunc(ctx, stop)()
			r = r.WithContext(watching)
		}
		s.ServeHTTP(w, r)
	}))
	server.ErrorLog = slog.NewLogLogger(s.log.Handler(), slog.LevelWarn)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	s.Drain()
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), shutdownGrace)
	defer cancel()
	if server.Shutdown(grace) != nil {
		s.log.Warn("cutting off decisions that are still under way", "waited", shutdownGrace)
		_ = server.Close() // its listener is closed already
	}
	s.permits.abandonAll()
	s.snapshot.Load().tokens.Stop()
	return err
}

// An HTTPServer serves HTTP/1 and h2c with the service's limits and connections.
type HTTPServer struct{ *http.Server }

// Serve is [http.Server.Serve].
func (s HTTPServer) Serve(listener net.Listener) error { return s.Server.Serve(connListener{listener}) }

// NewHTTPServer returns the service's server, for any handler.
func NewHTTPServer(handler http.Handler) HTTPServer {
	server := &http.Server{
		Handler: handler, ReadTimeout: readTimeout, IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes,
		Protocols: new(http.Protocols), ConnContext: withConn,
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	return HTTPServer{server}
}

// ServeHTTP implements [http.Handler].
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	snap := s.snapshot.Load()
	if peer := peerOf(r); !snap.Allow.Contains(peer) {
		s.forbiddenPeer.log(s.log, "refused a peer that is not in decide.allow", "peer", peer)
		writeProblem(w, r, problemf(http.StatusForbidden, "%v may not ask for decisions: it is not in decide.allow.", peer))
		return
	}
	var p *httpguard.Problem
	switch path := r.URL.Path; {
	case path == "/auth": // Traefik and Caddy relay a rejection whole
		p = serveAuth(w, r, snap)
	case path == "/auth/nginx":
		serveNginx(w, r, snap)
	case strings.HasPrefix(path, "/v1/"):
		p = s.serveWorker(w, r, snap)
	case strings.HasPrefix(r.Header.Get("Content-Type"), "application/grpc"):
		p = s.serveGRPC(w, r)
	default:
		p = unknownPath()
	}
	if p != nil {
		writeProblem(w, r, p)
	}
}

// serveGRPC serves Envoy's service and the health service, unless it returns a problem.
func (s *Server) serveGRPC(w http.ResponseWriter, r *http.Request) *httpguard.Problem {
	if r.ProtoMajor != 2 {
		const advice = "turn on HTTP/2 for Envoy's cluster or, under Istio, give the Service's port appProtocol: grpc"
		s.grpcOverHTTP1.log(s.log, "a gRPC call came over HTTP/1: "+advice, "peer", peerOf(r))
		return problemf(http.StatusHTTPVersionNotSupported, "gRPC needs HTTP/2: %s.", advice)
	}
	s.grpc.ServeHTTP(w, r)
	code, _ := strconv.ParseUint(w.Header().Get("Grpc-Status"), 10, 32)
	switch codes.Code(code) {
	case codes.InvalidArgument, codes.ResourceExhausted, codes.Unimplemented, codes.Internal:
		s.grpcError.log(s.log, "a gRPC call could not be decided, so Envoy follows its failure_mode_deny",
			"peer", peerOf(r), "error", w.Header().Get("Grpc-Message"))
	default:
	}
	return nil
}

// A warning is one that every request can cause. It is logged at most once a minute.
type warning struct {
	loggedAt atomic.Int64 // in Unix seconds
}

func (w *warning) log(to *slog.Logger, message string, args ...any) {
	now, last := time.Now().Unix(), w.loggedAt.Load()
	if now-last >= 60 && w.loggedAt.CompareAndSwap(last, now) {
		to.Warn(message, args...)
	}
}

func unknownPath() *httpguard.Problem {
	return problemf(http.StatusNotFound, "The paths here are /auth, /auth/nginx, /v1/check, /v1/acquire, /v1/done and /v1/openapi.json.")
}

func problemf(status int, format string, args ...any) *httpguard.Problem {
	return &httpguard.Problem{Status: status, Detail: fmt.Sprintf(format, args...)}
}

func problemOf(err error) *httpguard.Problem { return new(httpguard.ProblemOf(err)) }

// writeProblem never responds in gRPC's form, whose status of 200 a gateway would take for an admission. Only
// forward-auth has a browser behind it. A worker gets JSON even if its HTTP client accepts HTML by default, as Java's does.
func writeProblem(w http.ResponseWriter, r *http.Request, p *httpguard.Problem) {
	client := &http.Request{Header: http.Header{}}
	if r.URL.Path == "/auth" {
		client.Header["Accept"] = r.Header["Accept"]
	}
	p.Write(w, client)
}
