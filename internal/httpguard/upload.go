package httpguard

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"
)

// The time spent waiting on a client counts against no timeout, so these bound it.
const (
	// DefaultStallTimeout is how long a client may send or accept nothing.
	DefaultStallTimeout = 30 * time.Second
	// ChunkSize is how much of a response a client must accept within the stall timeout.
	ChunkSize = 32 << 10
	// creditPerByte is the extra waiting time that each byte of a request body earns:
	// a client that trickles under 500 bytes a second runs out of time too.
	creditPerByte = 2 * time.Millisecond
)

// An Upload is a request's body, from a client that is cut off if it stalls.
// Where the server's ResponseWriter has no deadlines, the client is not cut off.
type Upload struct {
	body    io.ReadCloser
	trailer http.Header
	control http.ResponseController
	http1   bool

	reading sync.Mutex // held for the length of a Read
	ahead   []byte     // what ReadAhead took, and Read has yet to give

	mu       sync.Mutex
	stall    time.Duration // 0 leaves the deadline alone
	credit   time.Duration // how long the next Read may wait
	err      error         // how the body ended
	lastRead time.Time
	broken   bool
}

// NewUpload wraps the body of r, or returns nil if it has none. The methods of
// a nil Upload, other than Read and Close, do nothing.
func NewUpload(w http.ResponseWriter, r *http.Request, stall time.Duration) *Upload {
	if r.Body == nil || r.Body == http.NoBody || r.ContentLength == 0 && r.ProtoMajor > 1 {
		return nil
	}
	if upload, ok := r.Body.(*Upload); ok { // it was read ahead
		if stall == 0 {
			upload.DisableTimeout()
		}
		return upload
	}
	return &Upload{
		body: r.Body, trailer: r.Trailer, control: *http.NewResponseController(w),
		http1: r.ProtoMajor == 1, stall: stall, credit: stall,
	}
}

func (u *Upload) Read(p []byte) (int, error) {
	u.reading.Lock()
	defer u.reading.Unlock()
	if len(u.ahead) > 0 {
		n := copy(p, u.ahead)
		u.ahead = u.ahead[n:]
		return n, nil
	}
	start := time.Now()
	if err := u.begin(start); err != nil {
		return 0, err
	}
	n, err := u.body.Read(p)
	if err != nil && u.trailer != nil {
		// net/http reads a name with spaces in it, which would make the next server fail the request.
		maps.DeleteFunc(u.trailer, func(name string, _ []string) bool { return strings.Contains(name, " ") })
	}

	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err != nil {
		return n, u.err
	}
	u.lastRead = time.Now()
	u.credit = min(u.stall, u.credit-u.lastRead.Sub(start)+time.Duration(n)*creditPerByte)
	u.err = err
	u.broken = err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, http.ErrBodyReadAfterClose)
	if !u.broken {
		u.setDeadline(time.Time{})
	}
	return n, err
}

// ReadAhead returns the start of the body, up to a size. Read still gives all of it. Call it before any Read.
func (u *Upload) ReadAhead(size int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(u, size))
	u.ahead = data
	return data, err
}

func (u *Upload) begin(now time.Time) error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.setDeadline(now.Add(u.credit))
	}
	return u.err
}

func (u *Upload) setDeadline(t time.Time) {
	if u.stall > 0 {
		_ = u.control.SetReadDeadline(t)
	}
}

// Close ends an HTTP/2 body. An HTTP/1 body is left for the server to close,
// since closing reads the rest of it.
func (u *Upload) Close() error {
	if u.http1 {
		return nil
	}
	u.end()
	return u.body.Close()
}

// end makes every later Read fail, and reports whether the body was still open.
func (u *Upload) end() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	open := u.err == nil
	if open {
		u.err = http.ErrBodyReadAfterClose
	}
	return open
}

// Err returns the error with which the body broke off or stalled, if it did.
func (u *Upload) Err() error {
	if u == nil {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if !u.broken {
		return nil
	}
	return u.err
}

// BlocksConn reports whether an HTTP/1 connection cannot serve its next request
// until the rest of the body is read.
func (u *Upload) BlocksConn() bool {
	if u == nil || !u.http1 {
		return false
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return !errors.Is(u.err, io.EOF)
}

// Ended returns when a Read met the end of the body, or false if the client may still send more.
func (u *Upload) Ended() (at time.Time, ok bool) {
	if u == nil {
		return time.Time{}, true
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.lastRead, u.err != nil
}

// LimitDrain bounds the time that an HTTP/1 server spends reading the rest of
// the body, as it does before it responds.
func (u *Upload) LimitDrain() {
	if u == nil || !u.http1 {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.setDeadline(time.Now().Add(u.stall))
	}
}

// DisableTimeout turns the stall timeout off, for a stream that may be idle.
func (u *Upload) DisableTimeout() {
	if u == nil {
		return
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.setDeadline(time.Time{})
	}
	u.stall = 0
}

// Interrupt ends a Read that another goroutine is waiting in, and refuses later
// ones, as a handler must before it returns. An HTTP/1 connection is then not fit for reuse.
func (u *Upload) Interrupt() {
	if u == nil || !u.end() {
		return
	}
	if !u.http1 {
		_ = u.body.Close()
		return
	}
	_ = u.control.SetReadDeadline(time.Now())
	u.reading.Lock()
	defer u.reading.Unlock()
	// Drain briefly: closing with unread bytes resets the connection, which can lose the response.
	_ = u.control.SetReadDeadline(time.Now().Add(time.Second))
}

// Abort breaks the connection, so that the client does not take what it has
// received for a complete response. Outside a server it does nothing.
func Abort(ctx context.Context) {
	if ctx.Value(http.ServerContextKey) != nil {
		panic(http.ErrAbortHandler)
	}
}
