package fusehttp

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
)

type discard struct{ header http.Header }

func (w discard) Header() http.Header       { return w.header }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(int)             {}

func TestWhatTheMiddlewareAllocates(t *testing.T) {
	for _, c := range []struct {
		name    string
		perHour int64
		timeout time.Duration
		most    float64
	}{
		{"admitted", 1e6, 0, 4},
		{"under a timeout", 1e6, time.Minute, 13},
		{"rejected", 1, 0, 8},
	} {
		box, err := fusebox.New(fusebox.Rules{
			Limits: map[string]fusebox.Limit{"l": {Rate: fusebox.Rate{N: c.perHour, Per: time.Hour}, By: "ip"}},
			Guards: map[string]fusebox.Policy{"g": {Limits: []string{"l"}, Timeout: c.timeout}},
		}, nil)
		if err != nil {
			t.Fatal(err)
		}
		defer box.Close()
		body := []byte("hello")
		handler := Middleware(box.Guard("g"), nil)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Write(body)
		}))
		w, r := discard{http.Header{}}, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil)
		got := testing.AllocsPerRun(1000, func() {
			clear(w.header)
			handler.ServeHTTP(w, r)
		})
		if got > c.most {
			t.Errorf("a request that is %s allocates %v times, want %v", c.name, got, c.most)
		}
	}
}

// A countingListener counts the writes to its connections.
type countingListener struct {
	net.Listener
	writes *atomic.Int64
}

type countingConn struct {
	net.Conn
	writes *atomic.Int64
}

func (l countingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	return countingConn{conn, l.writes}, err
}

func (c countingConn) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

func TestTheServerKeepsWhatIsWrittenWithoutADeadline(t *testing.T) {
	var writes atomic.Int64
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		room, wrapped := bufferOf(w, r), bufferOf(&struct{ http.ResponseWriter }{w}, r)
		w.Header().Set("Long", strings.Repeat("x", 8<<10))
		w.Write(make([]byte, room))
		if room == 0 || wrapped != 0 || writes.Load() != 0 {
			t.Errorf("room for %d bytes, or %d if wrapped, led to %d writes", room, wrapped, writes.Load())
		}
	}))
	server.Listener = countingListener{server.Listener, &writes}
	server.Start()
	defer server.Close()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	res, err := server.Client().Do(r)
	if err != nil {
		t.Fatal(err)
	}
	res.Body.Close()
}
