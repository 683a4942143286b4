package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/decide"
	"github.com/fusebox/fusebox/redisstore"
)

const envoyPath = rlsv3.RateLimitService_ShouldRateLimit_FullMethodName

const rules = `
limits: {per-client: {rate: 10000000/s, by: ip, %s}}
guards: {api: {limits: [per-client]}}
decide:
  routes: [{match: /api/, guard: api}]
  envoy: [{domain: edge, descriptor: [generic_key=api, remote_address], guard: api}]
`

// A server has a Box if its requests go through one.
type server struct {
	addr string
	box  *fusebox.Box
}

func (s server) admitted() int64 {
	if s.box == nil {
		return 0
	}
	return s.box.Status().Requests.Outcomes.Checked
}

type servers struct {
	idle, local, fleet, plainNginx, askingNginx server

	dir   string
	stops []func()
}

func (s *servers) stop() {
	for _, stop := range slices.Backward(s.stops) {
		stop()
	}
}

func (s *servers) start(ctx context.Context) error {
	redis, err := s.program(ctx, func(port string) ([]string, error) {
		return []string{"redis-server", "--bind", "127.0.0.1", "--port", port, "--save", ""}, nil
	})
	if err != nil {
		return err
	}
	store, err := redisstore.Open("redis://"+redis, &redisstore.Options{Timeout: time.Second})
	if err != nil {
		return err
	}
	var errs [5]error
	s.idle.addr, errs[0] = s.listen(idleHandler())
	s.local, errs[1] = s.decide("scope: instance", nil)
	s.fleet, errs[2] = s.decide("scope: fleet, on_store_error: refuse", store)
	s.plainNginx.addr, errs[3] = s.nginx(ctx, "auth_request off;")
	s.askingNginx.addr, errs[4] = s.nginx(ctx, "auth_request /_fusebox;")
	s.askingNginx.box = s.local.box
	return errors.Join(errs[:]...)
}

type idleService struct{}

func (idleService) ShouldRateLimit(context.Context, *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	return &rlsv3.RateLimitResponse{OverallCode: rlsv3.RateLimitResponse_OK}, nil
}

func idleHandler() http.Handler {
	service := grpc.NewServer()
	rlsv3.RegisterRateLimitServiceServer(service, idleService{})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == envoyPath {
			service.ServeHTTP(w, r)
		}
	})
}

func (s *servers) listen(handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := decide.NewHTTPServer(handler)
	go func() { _ = server.Serve(listener) }() // h2load reports a failure
	s.stops = append(s.stops, func() { _ = server.Close() })
	return listener.Addr().String(), nil
}

func (s *servers) decide(scope string, store fusebox.Store) (server, error) {
	file, err := config.Parse("rules", fmt.Appendf(nil, rules, scope))
	if err != nil {
		return server{}, err
	}
	box, err := fusebox.New(file.Rules, &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return server{}, err
	}
	s.stops = append(s.stops, func() { _ = box.Close() })
	handler, err := decide.New(box, *file.Decide, nil, nil)
	if err != nil {
		return server{}, err
	}
	addr, err := s.listen(handler)
	return server{addr, box}, err
}

// nginx runs the example's configuration with no app behind it, which shows auth_request at its most costly.
func (s *servers) nginx(ctx context.Context, auth string) (string, error) {
	example, err := os.ReadFile("../examples/gateways/nginx.conf")
	if err != nil {
		return "", fmt.Errorf("run this from bench/: %w", err)
	}
	return s.program(ctx, func(port string) ([]string, error) {
		path := filepath.Join(s.dir, port+".conf")
		text := strings.NewReplacer("nginx.pid", port+".pid", ":8080", ":"+port, "127.0.0.1:8082", s.local.addr, "auth_request /_fusebox;", auth,
			"proxy_pass http://127.0.0.1:9000;", "empty_gif;", "access_log off;", "access_log off; keepalive_requests 1000000000;").Replace(string(example))
		return []string{"nginx", "-p", s.dir, "-e", "stderr", "-c", path}, os.WriteFile(path, []byte(text), 0o600)
	})
}

// program runs a server on a free port, and waits until it listens.
func (s *servers) program(ctx context.Context, command func(port string) ([]string, error)) (string, error) {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	addr := free.Addr().String()
	words, err := command(strings.TrimPrefix(addr, "127.0.0.1:"))
	if err := errors.Join(err, free.Close()); err != nil {
		return "", err
	}
	cmd := exec.Command(words[0], words[1:]...)
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return "", err
	}
	s.stops = append(s.stops, func() {
		_ = cmd.Process.Signal(syscall.SIGTERM) // fails only if it has already ended
		_ = cmd.Wait()
	})
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < 10*time.Second; time.Sleep(10 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addr); err == nil {
			return addr, conn.Close()
		}
	}
	return "", errors.New(words[0] + " did not start listening")
}

// writeEnvoyRequest writes one message as gRPC frames it.
func writeEnvoyRequest(path string) error {
	message, err := proto.Marshal(&rlsv3.RateLimitRequest{Domain: "edge", Descriptors: []*ratelimitv3.RateLimitDescriptor{{
		Entries: []*ratelimitv3.RateLimitDescriptor_Entry{{Key: "generic_key", Value: "api"}, {Key: "remote_address", Value: "203.0.113.7"}},
	}}})
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message))), message...), 0o600)
}
