package fusehttp

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httproom"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// A writer stands between a handler and the server's ResponseWriter.
//
// The handler runs on the server's goroutine, as routers that pool their state
// expect. At a timeout it is another goroutine that responds. Whichever of the two
// first claims the response under mu has the ResponseWriter to itself from then on.
type writer struct {
	inner http.Request // the handler's request, here to share the allocation

	middleware *middleware
	chain      *chain.Request
	visit      *httproom.Visit
	base       http.ResponseWriter
	control    http.ResponseController
	request    *http.Request
	permit     fusebox.Permit
	sources    []string // of the real cost
	usage      *usageReader
	upload     *httpguard.Upload
	// header is the handler's: under a timeout or a waiting room, a copy of base's.
	header    http.Header
	quotaLeft []string    // X-RateLimit-Remaining, before the handler ran
	timer     *time.Timer // nil without a timeout

	room     int          // how much more can be written without waiting for the client
	stall    atomic.Int64 // of a write, in nanoseconds; 0 leaves the deadline alone
	flushed  bool
	watch    *httpwatch.ResponseWatch
	writeErr error // a write failed

	mu        sync.Mutex
	status    int         // the handler's, once it has claimed the response
	timedOut  bool        // the timeout has claimed it
	returned  bool        // the handler has returned
	panicked  any         // what Options.Refuse panicked with
	stopWatch func() bool // nil until the timer has fired
}

// start makes w the ResponseWriter of an admitted request, and returns the request to give to the handler.
func (w *writer) start(m *middleware, base http.ResponseWriter, r *http.Request) *http.Request {
	permit := &w.permit
	ctx := permit.Context()
	readStall, writeStall := m.stallTimeouts(ctx)
	clientStreams, serverStreams := rpcStreams(r)
	if clientStreams {
		readStall = 0
	}
	// A stream may send its header only with its first message.
	if serverStreams && permit.StreamIdle() > 0 {
		permit.Streaming()
	} else if serverStreams {
		permit.Pause() // for good
	}
	w.middleware = m
	w.base = base
	w.control = *http.NewResponseController(base)
	w.request = r
	w.sources = m.guard.SettleFrom()
	w.upload = httpguard.NewUpload(base, r, readStall)
	w.header = base.Header()
	httpguard.SetPermitQuota(w.header, w.permit)
	w.quotaLeft = w.header["X-Ratelimit-Remaining"]
	w.stall.Store(int64(writeStall))
	w.room = bufferOf(base, r)
	deadline, timed := permit.Deadline()
	if timed || w.visit != nil {
		w.header = w.header.Clone()
	}
	inner := &w.inner
	if timed {
		*inner = *r.Clone(ctx)
		w.timer = time.AfterFunc(time.Until(deadline), w.watchContext)
	} else {
		*inner = *r.WithContext(ctx)
	}
	inner.Header = httpwatch.ReadableEncoding(inner.Header, w.sources)
	if w.upload != nil {
		inner.Body = pausedBody{w.upload, w.permit}
	}
	return inner
}

// serverBuffer is how much of a body net/http's HTTP/1 server keeps before it writes to the connection.
const serverBuffer = 2048

// bufferOf returns how much a ResponseWriter is known to take without waiting. One that wraps the server's may flush.
func bufferOf(w http.ResponseWriter, r *http.Request) int {
	if t := reflect.TypeOf(w); r.ProtoMajor == 1 && t.Kind() == reflect.Pointer && t.Elem().PkgPath() == "net/http" {
		return serverBuffer
	}
	return 0
}

// watchContext runs when the timeout is first due, which a pause may have put off since.
// To watch the context from the start would cost more than all the rest of a request.
func (w *writer) watchContext() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.returned {
		w.stopWatch = context.AfterFunc(w.permit.Context(), w.onTimeout)
	}
}

// onTimeout sends the timeout response, unless the handler has begun its own.
func (w *writer) onTimeout() {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer func() {
		if value := recover(); value != nil {
			w.panicked = value // for the server's goroutine, where a panic ends only the request
		}
	}()
	if !w.returned && w.respondIfTimedOut() {
		_ = w.control.Flush()
	}
}

// respondIfTimedOut reports whether the timeout came before the handler's response.
// If so, it writes the timeout response, once. The caller holds mu.
func (w *writer) respondIfTimedOut() bool {
	if w.status == 0 && !w.timedOut && drive.TimedOut(w.permit.Context()) {
		w.timedOut = true
		if w.request.ProtoMajor == 1 && (!w.returned || w.upload.BlocksConn()) {
			w.base.Header().Set("Connection", "close") // a next request would queue behind the handler
		}
		httpguard.MarkRetried(w.base.Header(), w.chain)
		w.middleware.refuse(w.base, w.request, w.visit, fusebox.ErrTimeout)
	}
	return w.timedOut
}

// claim reports whether the handler may write, and sends its status if it has none yet.
func (w *writer) claim(status int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.status != 0 {
		// A response that has not been flushed may be completed even after the timeout.
		return !w.flushed || !drive.TimedOut(w.permit.Context())
	}
	if w.respondIfTimedOut() {
		_ = w.control.Flush()
		return false
	}
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		w.begin(status)
		w.visit.Responded(status)
	}
	if w.visit.Waiting() { // its first request was shed further down
		w.middleware.wait(w.base, w.request, w.visit)
		return true
	}
	if w.status != 0 {
		w.visit.SetCookie(w.header)
	}
	w.copyHeader()
	w.base.WriteHeader(status)
	return true
}

func (w *writer) begin(status int) {
	w.status = status
	httpguard.Mark(status, w.header, w.chain)
	w.watch = httpwatch.WatchResponse(w.permit, w.sources, w.request.Method, status, w.header)
	w.usage.begin(w)
	if left := w.header["X-Ratelimit-Remaining"]; len(left) > 0 && !slices.Equal(left, w.quotaLeft) {
		httpguard.SetPermitQuota(w.header, w.permit) // the handler has set a quota of its own
	}
	if httpguard.IsStream(status, w.header) && w.request.ProtoMajor > 1 {
		w.upload.DisableTimeout()
	}
	w.upload.LimitDrain()
}

func (w *writer) copyHeader() {
	if w.timer == nil && w.visit == nil || w.visit.Waiting() {
		return
	}
	header := w.header
	if w.status == 0 && !w.returned { // the timeout may yet use the values while the handler changes them
		header = header.Clone()
	}
	clear(w.base.Header())
	maps.Copy(w.base.Header(), header)
}

// markReturned waits for a timeout response that is being written, and prevents a later one.
func (w *writer) markReturned() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil && !w.returned {
		w.timer.Stop()
	}
	if w.stopWatch != nil {
		w.stopWatch()
	}
	w.returned = true
}

// finish completes the response of a handler that has returned. It reports
// whether the timeout cut the response short, and the outcome to report to the guard.
func (w *writer) finish() (truncated bool, outcome error) {
	w.markReturned()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.panicked != nil {
		panic(w.panicked)
	}
	if w.status != http.StatusSwitchingProtocols {
		w.upload.LimitDrain()
	}
	if w.respondIfTimedOut() {
		return false, fusebox.ErrTimeout
	}
	w.copyHeader() // for trailers, or for a handler that wrote nothing
	if w.status == 0 {
		w.visit.Responded(http.StatusOK)
		w.visit.SetCookie(w.base.Header())
	}
	if drive.TimedOut(w.permit.Context()) {
		return w.flushed, fusebox.ErrTimeout
	}
	return false, w.outcome()
}

func (w *writer) outcome() error {
	if w.status == 0 {
		if err := w.request.Context().Err(); err != nil {
			return err
		}
		w.status = http.StatusOK
		w.watch = httpwatch.WatchResponse(w.permit, w.sources, w.request.Method, http.StatusOK, w.header)
	}
	err := httpguard.Classify(w.status, w.header)
	switch left := cmp.Or(w.writeErr, w.permit.Context().Err()); {
	case w.watch == nil:
	case left != nil: // the handler may have stopped half-way
		if cut := w.watch.Abandon(nil); cut != nil {
			return cut
		}
	default:
		err = w.watch.End(trailers(w.header), err)
	}
	if err == nil {
		return nil
	}
	switch httpguard.Cause(w.header.Get(httpguard.ReasonHeader)) {
	case "", httpguard.Timeout, httpguard.Failure:
		return err
	}
	return fusebox.Neutral(err) // an inner guard's refusal
}

// trailers returns a handler's header, with the trailers that it did not announce under their own names.
func trailers(h http.Header) http.Header {
	all := maps.Clone(h)
	for name, values := range h {
		if name, ok := strings.CutPrefix(name, http.TrailerPrefix); ok {
			all[http.CanonicalHeaderKey(name)] = values
		}
	}
	return all
}

// clientFault returns how the client broke off or stalled, if it did.
func (w *writer) clientFault() error {
	if w.writeErr != nil {
		return w.writeErr
	}
	return w.upload.Err()
}

func (w *writer) Header() http.Header { return w.header }

func (w *writer) WriteHeader(status int) { w.claim(status) }

func (w *writer) Write(p []byte) (written int, err error) {
	if !w.claim(http.StatusOK) {
		return 0, fusebox.ErrTimeout
	}
	if w.visit.Waiting() { // the waiting room has responded in the handler's place
		return len(p), nil
	}
	if w.usage.isReadingOn() {
		return w.usage.write(w, p)
	}
	written, err = w.send(p)
	_, _ = w.watch.Write(p[:written]) // it never fails
	return written, err
}

// send writes to the client, in parts that each have the stall timeout.
func (w *writer) send(p []byte) (written int, err error) {
	if len(p) < w.room && !w.usage.isReadingOn() {
		w.room -= len(p)
		written, err = w.base.Write(p)
		return written, w.noteError(err)
	}
	w.room = 0
	err = w.paused(func() error {
		for {
			w.extendDeadline()
			n, err := w.base.Write(p[written:min(written+httpguard.ChunkSize, len(p))])
			if written += n; err != nil || n == 0 || written == len(p) {
				return err
			}
		}
	})
	return written, err
}

// Flush implements [http.Flusher].
func (w *writer) Flush() { _ = w.FlushError() }

// FlushError serves [http.ResponseController].
func (w *writer) FlushError() error {
	if !w.claim(http.StatusOK) {
		return fusebox.ErrTimeout
	}
	w.flushed = true
	w.extendDeadline()
	return w.paused(w.control.Flush)
}

// paused runs a write with the permit paused, since it waits on the client.
// While a response is read on, it hides that the client has left.
func (w *writer) paused(write func() error) error {
	if w.usage.isReadingOn() && w.usage.ctx.Left() {
		return w.usage.ctx.Err()
	}
	w.permit.Pause()
	defer w.permit.Resume()
	err := write()
	if w.stall.Load() > 0 {
		_ = w.control.SetWriteDeadline(time.Time{}) // over HTTP/2 it would also end an idle stream
	}
	return w.noteError(err)
}

// noteError takes the result of a write, and returns the error for the handler.
func (w *writer) noteError(err error) error {
	if err == nil || isMisuse(err) {
		return err
	}
	if w.usage.isReadingOn() {
		w.usage.ctx.Leave()
		return w.usage.ctx.Err()
	}
	w.writeErr = err
	return err
}

// isMisuse reports whether a write failed through the handler's fault, and not the client's.
func isMisuse(err error) bool {
	return errors.Is(err, http.ErrBodyNotAllowed) || errors.Is(err, http.ErrContentLength) ||
		errors.Is(err, http.ErrNotSupported)
}

func (w *writer) extendDeadline() {
	if stall := w.stall.Load(); stall > 0 {
		_ = w.control.SetWriteDeadline(time.Now().Add(time.Duration(stall)))
	}
}

// A pausedBody is a request body that pauses the permit while it waits on the client.
type pausedBody struct {
	io.ReadCloser
	permit fusebox.Permit
}

func (b pausedBody) Read(p []byte) (int, error) {
	b.permit.Pause()
	defer b.permit.Resume()
	return b.ReadCloser.Read(p)
}
