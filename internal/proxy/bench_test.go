package proxy

import (
	"bytes"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// BenchmarkForward is for allocation counts and profiles. The client and the upstream
// allocate nothing, so all that it counts is the proxy's and its server's.
func BenchmarkForward(b *testing.B) {
	// The two with a token differ in whether it is verified, and gives the limit's key.
	key, keys := jwttest.NewKey(b, "a"), filepath.Join(b.TempDir(), "jwks.json")
	webtest.Must(b, os.WriteFile(keys, jwttest.Set(b, key), 0o600))
	claims := jwttest.Claims{"sub": "ann", "scope": strings.Repeat("read ", 100)}
	withToken := "GET / HTTP/1.1\r\nHost: a\r\n" + key.Header(b, claims) + "\r\n\r\n"
	for name, request := range map[string]string{
		"token ignored": withToken,
		"token seen":    withToken,
		"GET":           "GET / HTTP/1.1\r\nHost: a\r\n\r\n",
		"POST":          "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 500\r\nContent-Type: text/plain\r\n\r\n" + strings.Repeat("x", 500),
	} {
		b.Run(name, func(b *testing.B) {
			by, jwt := "ip", ""
			if name == "token seen" {
				by, jwt = "jwt.sub, missing_key: refuse", fmt.Sprintf("jwt: {jwks: %q},", keys)
			}
			file, err := config.Parse("rules.yaml", fmt.Appendf(nil, `{
				limits: {client: {rate: 1000000/s, by: %s}}, guards: {front: {limits: [client]}, app: {breaker: {}}},
				proxy: {%s listen: "127.0.0.1:0", upstreams: {app: {url: "http://%s", guard: app}}, routes: [{match: /, guard: front, to: [app]}]}}`,
				by, jwt, cannedUpstream(b)))
			webtest.Must(b, err)
			p, err := New(webtest.NewBox(b, file.Rules), *file.Proxy, Options{Logger: slog.New(slog.DiscardHandler)})
			webtest.Must(b, err)
			listener, err := p.Listen(b.Context())
			webtest.Must(b, err)
			go p.Serve(b.Context(), listener)
			b.ReportAllocs()
			b.SetParallelism(32)
			b.RunParallel(func(pb *testing.PB) {
				conn, err := net.Dial("tcp", listener.Addr().String())
				if err != nil {
					b.Error(err)
					return
				}
				defer conn.Close()
				for sent, buf := []byte(request), make([]byte, 4096); pb.Next(); {
					conn.Write(sent)
					if n, err := conn.Read(buf); !bytes.HasSuffix(buf[:n], []byte("hello\n")) {
						b.Errorf("got %q, %v", buf[:n], err)
						return
					}
				}
			})
		})
	}
}

// cannedUpstream responds to each read as nginx does to a request.
func cannedUpstream(b *testing.B) net.Addr {
	response := []byte("HTTP/1.1 200 OK\r\nServer: nginx\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: text/plain\r\nContent-Length: 6\r\nConnection: keep-alive\r\n\r\nhello\n")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	webtest.Must(b, err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func(conn net.Conn) {
				defer conn.Close()
				buf := make([]byte, 4096)
				for _, err := conn.Read(buf); err == nil; _, err = conn.Read(buf) {
					conn.Write(response)
				}
			}(conn)
		}
	}()
	return listener.Addr()
}
