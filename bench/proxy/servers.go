package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// idleConnections is what every proxy may keep open to the upstream.
const idleConnections = 1024

// A launch is a server's command line, and the content of the file that it reads.
type launch struct {
	command []string
	config  string
}

// A site is where a server is to run.
type site struct {
	addr, dir, config string
	cores             int
}

type launcher func(site) launch

type contender struct {
	name   string
	launch launcher
}

func (b *bench) contenders() []contender {
	var all []contender
	for _, s := range b.work.stacks {
		all = append(all, b.goServer(s.Name))
	}
	if all != nil {
		return all
	}
	all = append(all, contender{"fusebox (limit, breaker)", b.fuseboxProxy})
	if b.traefik != "" {
		all = append(all, contender{"Traefik (limit, breaker)", b.traefikProxy})
	}
	all = append(all, contender{"nginx (limit)", b.nginxProxy})
	if b.work.reject {
		return all
	}
	return append(all, b.goServer(bareProxy))
}

// each writes every address by format, and joins them.
func each(addresses []string, format, separator string) string {
	var parts []string
	for _, addr := range addresses {
		parts = append(parts, fmt.Sprintf(format, addr))
	}
	return strings.Join(parts, separator)
}

func (b *bench) fuseboxProxy(s site) launch {
	target := "urls: [" + each(b.upstreams, `"http://%s"`, ", ") + "]"
	if !b.work.pool {
		target = fmt.Sprintf(`url: "%s://%s"`, b.work.upstreamScheme(), b.upstreams[0])
	}
	rate, certificate := "1000000/s", ""
	if b.work.reject {
		rate = "1/10min"
	}
	if b.work.protocol == http2OverTLS {
		certificate = fmt.Sprintf("tls: {cert: %q, key: %q}", b.file("cert.pem"), b.file("key.pem"))
	}
	return launch{[]string{b.fusebox, "serve", "-f", s.config, "--panel", "127.0.0.1:0", "--state", s.dir}, fmt.Sprintf(`
limits:
  per-client: {rate: %s, by: ip}
guards:
  front: {limits: [per-client]}
  app: {breaker: {failure_ratio: 50%%}}
proxy:
  listen: %s
  %s
  upstreams:
    app: {%s, guard: app}
  routes:
    - {match: /, guard: front, to: [app]}
`, rate, s.addr, certificate, target)}
}

func (b *bench) traefikProxy(s site) launch {
	rate := "average: 1000000, burst: 1000000"
	if b.work.reject {
		rate = "average: 1, period: 10m, burst: 1"
	}
	var secure, certificate string
	if b.work.protocol == http2OverTLS {
		secure = "tls: {}"
		certificate = fmt.Sprintf("tls: {stores: {default: {defaultCertificate: {certFile: %q, keyFile: %q}}}}",
			b.file("cert.pem"), b.file("key.pem"))
	}
	return launch{[]string{
		b.traefik, "--global.checkNewVersion=false", "--global.sendAnonymousUsage=false", "--log.level=ERROR",
		"--entryPoints.web.address=" + s.addr, "--providers.file.filename=" + s.config,
		"--serversTransport.maxIdleConnsPerHost=" + strconv.Itoa(idleConnections),
	}, fmt.Sprintf(`
http:
  routers:
    app: {rule: 'PathPrefix("/")', middlewares: [limit, breaker], service: app, %s}
  middlewares:
    limit: {rateLimit: {%s}}
    breaker: {circuitBreaker: {expression: "ResponseCodeRatio(500, 600, 0, 600) > 0.5"}}
  services:
    app: {loadBalancer: {servers: [%s]}}
%s
`, secure, rate, each(b.upstreams, `{url: "`+b.work.upstreamScheme()+`://%s"}`, ", "), certificate)}
}

func (b *bench) nginxWith(s site, directives string) launch {
	return launch{[]string{b.nginx, "-p", s.dir, "-e", "stderr", "-c", s.config}, fmt.Sprintf(`
daemon off; pid nginx.pid; worker_processes %d;
events { worker_connections 8192; }
http {
  access_log off; keepalive_requests 1000000000;
  client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
  %s
}
`, s.cores, directives)}
}

func (b *bench) nginxUpstream(s site) launch {
	// The large response is made of variables, since a worker may not be allowed to read the benchmark's files.
	return b.nginxWith(s, fmt.Sprintf(`
  server {
    listen %s; %s
    location / { return 200 "hello\n"; }
    location /large { set $kb "%s"; return 200 "%s"; }
  }`, s.addr, each(b.replicas, "listen %s;", " "), strings.Repeat("x", 1024), strings.Repeat("${kb}", 256)))
}

func (b *bench) nginxProxy(s site) launch {
	rate, burst := "1000000r/s", "burst=1000000 nodelay"
	if b.work.reject {
		rate = "1r/m"
		burst = ""
	}
	listen, pass := "", `proxy_pass http://app; proxy_http_version 1.1; proxy_set_header Connection ""`
	switch b.work.protocol {
	case http2OverTLS:
		listen = fmt.Sprintf("ssl http2; ssl_certificate %s; ssl_certificate_key %s", b.file("cert.pem"), b.file("key.pem"))
	case grpcOverH2C:
		listen = "http2"
		pass = "grpc_pass grpc://app"
	case http1:
	}
	return b.nginxWith(s, fmt.Sprintf(`
  limit_req_zone $binary_remote_addr zone=clients:1m rate=%s;
  limit_req_status 429; limit_req_log_level info; proxy_max_temp_file_size 0;
  upstream app { %s keepalive %d; keepalive_requests 1000000000; }
  server {
    listen %s reuseport %s;
    location / { limit_req zone=clients %s; %s; }
  }`, rate, each(b.upstreams, "server %s;", " "), idleConnections, s.addr, listen, burst, pass))
}

type server struct {
	addr string
	stop func()
}

func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses = append(addresses, listener.Addr().String())
	}
	return addresses, nil
}

// start runs a server on a free port, and waits until it responds well.
func (b *bench) start(ctx context.Context, launch launcher, cores int) (server, error) {
	dir, err := os.MkdirTemp(b.dir, "")
	if err != nil {
		return server{}, err
	}
	free, err := freeAddresses(1)
	if err != nil {
		return server{}, err
	}
	s := site{addr: free[0], dir: dir, config: filepath.Join(dir, "config.yml"), cores: cores}
	l := launch(s)
	if err := os.WriteFile(s.config, []byte(l.config), 0o600); err != nil {
		return server{}, err
	}

	ctx, cancel := context.WithCancel(ctx)
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, l.command[0], l.command[1:]...)
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), "GOMAXPROCS="+strconv.Itoa(cores)), &output, &output
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 15*time.Second
	if err := cmd.Start(); err != nil {
		cancel()
		return server{}, err
	}
	stop := func() {
		cancel()
		_ = cmd.Wait() // it was told to end
	}
	if err := b.awaitReady(ctx, s.addr); err != nil {
		stop()
		return server{}, fmt.Errorf("%s did not start: %w\n%s", l.command[0], err, &output)
	}
	return server{s.addr, stop}, nil
}

// awaitReady waits until a request is admitted. If the work is to reject, the next must get 429.
func (b *bench) awaitReady(ctx context.Context, addr string) (err error) {
	for start := time.Now(); ctx.Err() == nil && time.Since(start) < 30*time.Second; time.Sleep(50 * time.Millisecond) {
		err = b.probe(ctx, addr, http.StatusOK)
		if err == nil && b.work.reject {
			return b.probe(ctx, addr, http.StatusTooManyRequests)
		} else if err == nil {
			return nil
		}
	}
	return errors.Join(err, ctx.Err())
}

func (b *bench) probe(ctx context.Context, addr string, want int) error {
	transport := &http.Transport{Protocols: protocolsOf(b.work), TLSClientConfig: &tls.Config{RootCAs: b.roots}}
	defer transport.CloseIdleConnections()
	r, err := http.NewRequestWithContext(ctx, http.MethodGet, b.work.url(addr), nil)
	if err != nil {
		return err
	}
	if b.work.protocol == grpcOverH2C {
		r.Method = http.MethodPost
		r.Header.Set("Content-Type", "application/grpc")
		r.Body = io.NopCloser(strings.NewReader(emptyMessage))
	}
	res, err := (&http.Client{Transport: transport, Timeout: 5 * time.Second}).Do(r)
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode != want {
		return errors.New(res.Status)
	}
	_, err = io.Copy(io.Discard, res.Body)
	return err
}
