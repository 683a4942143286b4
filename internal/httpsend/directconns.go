package httpsend

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/net/http/httpguts"
)

// directConns send requests to one HTTP/2 host, each exactly once. They are for a POST without a
// body, which an [http.Transport] resends by itself without telling whether the server has processed it.
type directConns struct {
	dialer *http.Transport

	mu    sync.Mutex
	conns []*http.ClientConn
}

// A connectedError is the error of a request that had a connection. An [http.ClientConn] tells no trace of that.
type connectedError struct{ error }

func (e connectedError) Unwrap() error { return e.error }

// RoundTrip implements [http.RoundTripper].
func (d *directConns) RoundTrip(r *http.Request) (*http.Response, error) {
	conn, err := d.connFor(r)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrNotSent, err)
	}
	res, err := conn.RoundTrip(r)
	if err != nil && !strings.HasPrefix(err.Error(), "http: invalid ") { // such as a header, which is checked first
		err = connectedError{err}
	}
	return res, err
}

// connFor returns a connection that has a stream reserved for r.
func (d *directConns) connFor(r *http.Request) (*http.ClientConn, error) {
	if conn := d.reserve(); conn != nil {
		return conn, nil
	}
	port := cmp.Or(r.URL.Port(), defaultPort(r.URL.Scheme))
	address, err := httpguts.PunycodeHostPort(net.JoinHostPort(r.URL.Hostname(), port))
	if err != nil {
		return nil, err
	}
	conn, err := d.dialer.NewClientConn(r.Context(), r.URL.Scheme, address)
	if err != nil {
		return nil, err
	}
	if other := d.reserve(); other != nil { // another request has dialed meanwhile
		_ = conn.Close() // nothing was sent on it
		return other, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns = append(d.conns, conn)
	return conn, conn.Reserve()
}

func defaultPort(scheme string) string {
	if scheme == "https" {
		return "443"
	}
	return "80"
}

func (d *directConns) reserve() *http.ClientConn {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.conns = slices.DeleteFunc(d.conns, func(conn *http.ClientConn) bool { return conn.Err() != nil })
	for _, conn := range d.conns {
		if conn.Reserve() == nil {
			return conn
		}
	}
	return nil
}

// CloseIdleConnections closes the connections that carry no request.
func (d *directConns) CloseIdleConnections() {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, conn := range d.conns {
		if conn.InFlight() == 0 {
			_ = conn.Close() // nothing depends on it
		}
	}
}
