package upstream

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/fusebox/fusebox/internal/proxy/http1"
)

// gRPC's standard health check. The messages are framed: an empty request, and the status SERVING.
const (
	grpcHealthPath    = "/grpc.health.v1.Health/Check"
	grpcHealthRequest = "\x00\x00\x00\x00\x00"
	grpcServing       = "\x00\x00\x00\x00\x02\x08\x01"
)

// Check runs the health check of the replica at an address, which is empty for an upstream that is no pool.
func (u *Upstream) Check(ctx context.Context, address string) error {
	replica := u.replica(address)
	if replica == nil {
		return ErrNoReplica
	}
	grpc := u.Health == grpcHealthPath
	method, body := http.MethodGet, io.Reader(http.NoBody)
	if grpc {
		method, body = http.MethodPost, strings.NewReader(grpcHealthRequest)
	}
	r, err := http.NewRequestWithContext(ctx, method, replica.scheme+"://"+replica.host+u.Health, body)
	if err != nil {
		return err
	}
	r.Header.Set("User-Agent", "fusebox-probe")
	if grpc {
		r.Header.Set("Content-Type", "application/grpc")
		r.Header.Set("Te", "trailers")
	}
	u.rewriteHeaders(r)
	res, err := replica.do(r, http1.Options{Idempotent: true})
	if err != nil {
		return err
	}
	defer res.Body.Close()
	if res.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("its health check responded with %d", res.StatusCode)
	}
	if grpc {
		reply, _ := io.ReadAll(io.LimitReader(res.Body, int64(len(grpcServing)))) // a reply that broke off differs too
		if string(reply) != grpcServing {
			return errors.New("its health check did not report SERVING")
		}
	}
	return nil
}
