package http1

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// A server is an upstream in memory, so that tests can run in fake time.
type server struct {
	*Client
	dials, open atomic.Int64
}

// serve returns a server that gives each request the response that respond returns. If that is empty, it hangs up.
func serve(t *testing.T, respond func(r *http.Request) string) *server {
	s := &server{Client: new(Client)}
	s.Dial = func(context.Context) (net.Conn, error) {
		near, far := net.Pipe()
		s.dials.Add(1)
		s.open.Add(1)
		go func() {
			defer s.open.Add(-1)
			defer far.Close()
			for in := bufio.NewReader(far); ; {
				r, err := http.ReadRequest(in)
				if err != nil {
					return
				}
				response := respond(r)
				if io.Copy(io.Discard, r.Body); response == "" {
					return
				}
				io.WriteString(far, response)
			}
		}()
		return near, nil
	}
	t.Cleanup(s.Close)
	return s
}

func okWith(headers string) func(*http.Request) string {
	return func(*http.Request) string { return "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n" + headers + "\r\nok" }
}

func send(c *Client, method string, body io.Reader) webtest.Result {
	r, _ := http.NewRequest(method, "http://app/", body)
	return webtest.Read(c.Do(r, Options{Idempotent: method == http.MethodGet}))
}

func TestAConnectionIsReusedOnlyWhileThatIsSafe(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		method, header    string
		configured, limit time.Duration
	}{
		{"POST", "", 0, time.Second},
		{"GET", "", 0, 50 * time.Second},
		{"POST", "Keep-Alive: timeout=5\r\n", 0, 4 * time.Second},
		{"GET", "keep-alive: max=9, Timeout = \"5\"\r\n", 0, 4 * time.Second},
		{"POST", "Keep-Alive: timeout=1\r\n", 0, 500 * ms},
		{"POST", "Keep-Alive: timeout=600\r\n", 0, 50 * time.Second},
		{"POST", "Keep-Alive: timeout=soon\r\n", 0, time.Second},
		{"POST", "", 90 * time.Second, 90 * time.Second},
		{"GET", "", 100 * ms, 100 * ms},
		{"POST", "Keep-Alive: timeout=5\r\n", time.Minute, 4 * time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := serve(t, okWith(c.header))
			s.IdleTimeout = c.configured
			for i, idle := range []time.Duration{0, c.limit - ms, c.limit} {
				time.Sleep(idle)
				if send(s.Client, c.method, nil).Want(t, 200, "ok"); s.dials.Load() != int64(1+i/2) {
					t.Errorf("%+v: %d connections after %v idle", c, s.dials.Load(), idle)
				}
			}
		})
	}
}

func TestABusyConnectionIsReplacedAtItsAgeAndAnIdleOneClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, okWith(""))
		want := func(dials, open int64) {
			t.Helper()
			if synctest.Wait(); s.dials.Load() != dials || s.open.Load() != open {
				t.Errorf("%d dialled and %d open, want %d and %d", s.dials.Load(), s.open.Load(), dials, open)
			}
		}
		for range MaxAge / time.Second {
			send(s.Client, "GET", nil).Want(t, 200, "ok")
			want(1, 1)
			time.Sleep(time.Second)
		}
		send(s.Client, "GET", nil).Want(t, 200, "ok")
		time.Sleep(DefaultIdleTimeout / 2)
		want(2, 1)
		time.Sleep(DefaultIdleTimeout/2 + sweepEvery)
		want(2, 0)
		send(s.Client, "GET", nil).Want(t, 200, "ok")
		s.Close()
		want(3, 0)
		send(s.Client, "GET", nil).Want(t, 200, "ok")
		want(4, 0)
	})
}

// A slowReader waits before its first byte.
type slowReader struct {
	io.Reader
	wait time.Duration
}

func (r *slowReader) Read(p []byte) (int, error) {
	time.Sleep(r.wait)
	r.wait = 0
	return r.Reader.Read(p)
}

func TestAConnectionThatFallsDueWhileTheClientSendsItsBodyIsNotUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := serve(t, okWith(""))
		send(s.Client, "GET", nil).Want(t, 200, "ok")
		r, _ := http.NewRequest(http.MethodPost, "http://app/", &slowReader{strings.NewReader("pay"), 2 * time.Second})
		r.ContentLength = 3
		if webtest.Read(s.Do(r, Options{})).Want(t, 200, "ok"); s.dials.Load() != 2 {
			t.Errorf("%d connections", s.dials.Load())
		}
	})
}

func TestAnErrorSaysWhatBecameOfTheRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var arrived atomic.Int64
		s := serve(t, func(r *http.Request) string {
			if arrived.Add(1)%2 == 0 {
				return ""
			}
			return okWith("")(r)
		})
		for _, c := range []struct {
			idle time.Duration
			want error
		}{{0, httpsend.ErrDropped}, {2 * time.Second, httpsend.ErrStaleConn}, {2 * time.Second, errNoResponse}} {
			send(s.Client, "GET", nil).Want(t, 200, "ok")
			time.Sleep(c.idle)
			err := send(s.Client, "GET", nil).Err
			// After one stale connection, the next that has been idle is not used, so its loss excuses nothing.
			if !errors.Is(err, c.want) || errors.Is(err, httpsend.ErrNotSent) || errors.Is(c.want, errNoResponse) && errors.Is(err, httpsend.ErrStaleConn) {
				t.Errorf("got %v, want %v", err, c.want)
			}
		}
		if arrived.Load() != 6 {
			t.Errorf("%d of 6 arrived", arrived.Load())
		}
		refused := &Client{Dial: func(context.Context) (net.Conn, error) { return nil, io.ErrClosedPipe }}
		if err := send(refused, "POST", strings.NewReader("pay")).Err; !errors.Is(err, httpsend.ErrNotSent) {
			t.Errorf("got %v", err)
		}
	})
}

func TestADoubtfulResponseEndsItsConnection(t *testing.T) {
	for _, response := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nok",
		"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nok",
		"HTTP/1.1 204 No Content\r\n\r\nok",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n",
		"HTTP/1.1 200 OK\r\nKeep-Alive: timeout=0\r\nContent-Length: 0\r\n\r\n",
	} {
		synctest.Test(t, func(t *testing.T) {
			s := serve(t, func(*http.Request) string { return response })
			send(s.Client, "GET", nil)
			if synctest.Wait(); s.open.Load() != 0 {
				t.Errorf("still open after %q", response)
			}
		})
	}
}

func TestBytesSentUnaskedOverTLSReachNoOtherRequest(t *testing.T) {
	app := webtest.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			io.WriteString(w, "own")
			return
		}
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		// The body is read past our buffer, which leaves the second response in that of TLS.
		io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 12000\r\n\r\n"+strings.Repeat("x", 12000)+okWith("")(r))
		io.Copy(io.Discard, conn)
	}))
	app.TLS = &tls.Config{DynamicRecordSizingDisabled: true}
	app.StartTLS()
	dialer := tls.Dialer{Config: app.Client().Transport.(*http.Transport).TLSClientConfig}
	c := &Client{Dial: func(ctx context.Context) (net.Conn, error) {
		return dialer.DialContext(ctx, "tcp", app.Listener.Addr().String())
	}}
	defer c.Close()
	r, _ := http.NewRequest(http.MethodPost, "http://app/", nil)
	res, err := c.Do(r, Options{})
	webtest.Must(t, err)
	for buf := make([]byte, 32<<10); err == nil; {
		_, err = res.Body.Read(buf)
	}
	send(c, "GET", nil).Want(t, 200, "own")
	send(c, "GET", nil).Want(t, 200, "own")
}

// A countingConn counts its writes.
type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestASmallRequestIsOneWrite(t *testing.T) {
	s := serve(t, okWith(""))
	var writes atomic.Int64
	dial := s.Dial
	s.Dial = func(ctx context.Context) (net.Conn, error) {
		conn, err := dial(ctx)
		return countingConn{conn, &writes}, err
	}
	if send(s.Client, "POST", bytes.NewReader(make([]byte, 500))).Want(t, 200, "ok"); writes.Load() != 1 {
		t.Errorf("%d writes", writes.Load())
	}
}

// FuzzRequest holds that net/http reads what the client was given, and nothing more.
func FuzzRequest(f *testing.F) {
	f.Add("POST", "X-A", "b", "body", uint16(1), false)
	f.Add("PUT", "X-A", "b\r\nX-B: c", "", uint16(0), true)
	f.Add("GET", "content-length", "7", "0123456789", uint16(9000), true)
	f.Add("PATCH", "Transfer-Encoding", "gzip", "0123456789", uint16(4000), false)
	f.Fuzz(func(t *testing.T, method, name, value, piece string, repeat uint16, chunked bool) {
		name, body := http.CanonicalHeaderKey(name), strings.Repeat(piece[:min(len(piece), 16)], int(repeat))
		r, err := http.NewRequest(method, "http://app/a?b", strings.NewReader(body))
		if err != nil || method == http.MethodConnect {
			return
		}
		if r.Header[name] = []string{value}; chunked {
			r.Body, r.ContentLength, r.Trailer = io.NopCloser(iotest.HalfReader(r.Body)), -1, http.Header{"X-Sum": {"7"}}
		}
		arrived := make(chan string, 2)
		framing := name == "Host" || name == "Content-Length" || name == "Transfer-Encoding" || name == "Trailer"
		describe := func(r *http.Request, body string) string {
			if framing {
				return fmt.Sprint(r.Method, r.URL.RequestURI(), r.Trailer, body)
			}
			return fmt.Sprint(r.Method, r.URL.RequestURI(), r.Trailer, body, strings.Trim(r.Header.Get(name), " \t"))
		}
		s := serve(t, func(r *http.Request) string {
			body, _ := io.ReadAll(r.Body)
			arrived <- describe(r, string(body))
			return "HTTP/1.1 204 No Content\r\n\r\n"
		})
		got := webtest.Read(s.Do(r, Options{}))
		if errors.Is(got.Err, httpsend.ErrNotSent) && len(arrived) == 0 {
			return
		}
		if got.Want(t, 204, ""); len(arrived) != 1 || <-arrived != describe(r, body) {
			t.Error("another request arrived than was sent")
		}
	})
}

// FuzzResponse holds that the client makes of any bytes what [http.Transport] does.
func FuzzResponse(f *testing.F) {
	for _, response := range []string{
		"HTTP/1.1 200 OK\r\nContent-Length: 2\r\nA: b\r\n\r\nok",
		"HTTP/1.1 103 Early Hints\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\nConnection: close, A\r\n\r\nto the end",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nTrailer: A\r\nContent-Length: 9\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n",
		"HTTP/1.0 304 Not Modified\nConnection: keep-alive\nKeep-Alive: timeout=5\nContent-Length: 5\n\n",
		"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
		"HTTP/1.1 099 Low\r\n\r\n",
	} {
		f.Add([]byte(response), uint8(len(response)), false)
		f.Add([]byte(response), uint8(0), true)
	}
	f.Fuzz(func(t *testing.T, response []byte, piece uint8, head bool) {
		if bytes.Contains(response, []byte(" 101")) {
			return // the body is the connection itself
		}
		dial := func(context.Context) (net.Conn, error) {
			near, far := net.Pipe()
			go func() {
				defer far.Close()
				http.ReadRequest(bufio.NewReader(far))
				for rest := response; len(rest) > 0; rest = rest[min(len(rest), int(piece)+1):] {
					far.Write(rest[:min(len(rest), int(piece)+1)])
				}
			}()
			return near, nil
		}
		method := map[bool]string{false: http.MethodGet, true: http.MethodHead}[head]
		reference := &http.Transport{
			DialContext:       func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) },
			DisableKeepAlives: true, DisableCompression: true,
		}
		r, _ := http.NewRequest(method, "http://app/", nil)
		c := &Client{Dial: dial}
		defer c.Close()
		describe := func(a webtest.Result) string {
			if a.Err != nil {
				return "an error"
			}
			delete(a.Header, "Connection") // which net/http drops if it says close
			return fmt.Sprintf("%d %q %q %q", a.StatusCode, a.Header, a.Text, a.Trailer)
		}
		if got, want := describe(send(c, method, nil)), describe(webtest.Read(reference.RoundTrip(r))); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	})
}

func TestARequestThatIsWatchedLateStillEndsAtItsContextAndItsTimeoutAndNoSooner(t *testing.T) {
	const ms = time.Millisecond
	for _, c := range []struct {
		name                        string
		header, body, cancel, ended time.Duration
		want                        error
	}{
		{"a slow header", 900 * ms, 0, time.Hour, 900 * ms, nil},
		{"a slow body", 0, time.Minute, time.Hour, time.Minute, nil},
		{"the timeout", time.Minute, 0, time.Hour, time.Second, os.ErrDeadlineExceeded},
		{"an early cancellation", time.Minute, 0, ms, MaxWatchDelay, context.Canceled},
		{"a late cancellation", time.Minute, 0, 500 * ms, 500 * ms, context.Canceled},
		{"a cancellation in the body", 0, time.Minute, ms, ms, context.Canceled},
	} {
		synctest.Test(t, func(t *testing.T) {
			defer time.Sleep(time.Hour) // for the server to end
			var dials int
			client := &Client{Dial: func(context.Context) (net.Conn, error) {
				near, far := net.Pipe()
				dials++
				go func() {
					defer far.Close()
					in := bufio.NewReader(far)
					http.ReadRequest(in)
					io.WriteString(far, okWith("")(nil))
					http.ReadRequest(in)
					time.Sleep(c.header)
					io.WriteString(far, "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\no")
					time.Sleep(c.body)
					io.WriteString(far, "k")
				}()
				return near, nil
			}}
			defer client.Close()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			r, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://app/", nil)
			opts := Options{Timeout: time.Second, WatchLate: true}
			webtest.Read(client.Do(r, opts)).Want(t, 200, "ok")
			time.Sleep(2 * MaxWatchDelay)
			defer time.AfterFunc(c.cancel, cancel).Stop()
			start := time.Now()
			if got := webtest.Read(client.Do(r, opts)); !errors.Is(got.Err, c.want) || time.Since(start) != c.ended || dials != 1 {
				t.Errorf("%s: got %v after %v, over %d connections", c.name, got.Err, time.Since(start), dials)
			}
		})
	}
}
