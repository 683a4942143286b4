package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
)

// emptyMessage is the whole body of a gRPC call whose request has no fields.
const emptyMessage = "\x00\x00\x00\x00\x00"

// loadHTTP2 has as many requests in flight as wrk has connections. It measures no latency.
func (b *bench) loadHTTP2(ctx context.Context, addr string, d time.Duration) (result, error) {
	const streams = 8
	args := []string{
		"-c", strconv.Itoa(max(b.connections/streams, 1)), "-m", strconv.Itoa(streams),
		"-D", fmt.Sprint(d.Milliseconds(), "ms"),
	}
	if b.work.protocol == grpcOverH2C {
		args = append(args, "-d", b.file("message"), "-H", "content-type: application/grpc", "-H", "te: trailers")
	}
	out, err := exec.CommandContext(ctx, b.h2load, append(args, b.work.url(addr))...).CombinedOutput()
	if err != nil {
		return result{}, fmt.Errorf("h2load: %w\n%s", err, out)
	}
	const well = `(?s)Application protocol: h2.* ([1-9]\d*) succeeded, 0 failed, 0 errored.*\((\d+)\) data`
	figures := regexp.MustCompile(well).FindSubmatch(out)
	if figures == nil {
		return result{}, fmt.Errorf("not every request was answered well:\n%s", out)
	}
	answered, _ := strconv.ParseFloat(string(figures[1]), 64) // both are digits
	bodies, _ := strconv.ParseFloat(string(figures[2]), 64)
	// h2load cannot read a gRPC status, but a call that fails has no message.
	if b.work.protocol == grpcOverH2C && bodies < answered*float64(len(servingMessage)) {
		return result{}, fmt.Errorf("not every call got a message:\n%s", out)
	}
	return result{perSecond: answered / d.Seconds()}, nil
}

// servingMessage is the health service's reply.
const servingMessage = "\x00\x00\x00\x00\x02\x08\x01"

// serveGRPC runs the upstream of the gRPC workload, until ctx ends.
func serveGRPC(ctx context.Context) (addr string, err error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(server, health.NewServer())
	context.AfterFunc(ctx, server.Stop)
	go func() { _ = server.Serve(listener) }() // h2load reports a failure
	return listener.Addr().String(), nil
}

func (b *bench) file(name string) string { return filepath.Join(b.dir, name) }

// writeHTTP2Files writes the gRPC request, and a certificate for loopback that only b.roots trusts.
func (b *bench) writeHTTP2Files() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template := &x509.Certificate{
		NotBefore: time.Now(), NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
	}
	cert, certErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, keyErr := x509.MarshalPKCS8PrivateKey(key)
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})
	b.roots = x509.NewCertPool()
	b.roots.AppendCertsFromPEM(certPEM)
	return errors.Join(certErr, keyErr,
		os.WriteFile(b.file("cert.pem"), certPEM, 0o600),
		os.WriteFile(b.file("key.pem"), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600),
		os.WriteFile(b.file("message"), []byte(emptyMessage), 0o600))
}
