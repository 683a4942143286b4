// Package httpwatch reads what a guard needs from a response as it passes: its real cost, in headers, JSON or
// events, and the status that ends an RPC.
package httpwatch

import (
	"cmp"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// rpcStreamAfter is how long after its header an RPC is taken for a stream that may never end, and counted
// as a success. Until then it waits for its status, which also holds up a breaker's trial.
const rpcStreamAfter = 5 * time.Second

var errRPCAbandoned = httpguard.ClientFault(errors.New("the call was abandoned before its status"))

// A ResponseWatch gives a guard what it needs of a response as that passes: the status, the real cost
// and how a stream ended. It is safe for concurrent use. A nil one has nothing to look for beyond the header.
type ResponseWatch struct {
	permit  fusebox.Permit
	sources []string // of the cost
	form    bodyForm

	mu       sync.Mutex
	ended    bool
	costs    *costScanner  // nil until the body begins
	rpc      *frameScanner // nil unless it is an RPC whose status is to come
	rpcTimer *time.Timer   // counts an RPC as a stream; nil under stream_idle
	stream   *streamWatch  // nil unless it is a stream that is judged when it ends
}

// WatchResponse takes a response's header and lifts the timeout if it is a stream. Sources are those of
// [fusebox.Guard.SettleFrom]. The watch must be ended, by End or Abandon, before the permit is.
func WatchResponse(permit fusebox.Permit, sources []string, method string, status int, h http.Header) *ResponseWatch {
	SettleFromHeader(permit, sources, h.Values)
	switch code, judged := httpguard.HeaderCode(status, h); {
	case judged:
		permit.SetStatus(code.Status())
		return nil
	case status == http.StatusOK && httpguard.FramingOf(h) != httpguard.NotFramed:
		w := &ResponseWatch{permit: permit, sources: sources, rpc: &frameScanner{framing: httpguard.FramingOf(h)}}
		if permit.StreamIdle() > 0 {
			permit.Streaming()
		} else {
			permit.Pause()
			w.rpcTimer = time.AfterFunc(rpcStreamAfter, permit.Established)
		}
		return w
	}
	permit.SetStatus(status)
	var stream *streamWatch
	if httpguard.IsStream(status, h) {
		stream = watchStream(permit, method, status, h)
	}
	if len(sources) == 0 && stream == nil || status == http.StatusSwitchingProtocols {
		return nil
	}
	return &ResponseWatch{permit: permit, sources: sources, stream: stream, form: formOf(h)}
}

// Write takes the next part of the body. It never fails.
func (w *ResponseWatch) Write(p []byte) (int, error) {
	if w == nil || len(p) == 0 {
		return len(p), nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.stream != nil && !w.ended {
		w.stream.write(p)
	}
	switch {
	case w.ended:
	case w.rpc != nil:
		w.rpc.write(p)
		if w.rpcTimer == nil {
			w.permit.Streaming()
		}
	case w.costs != nil:
		w.costs.write(p)
	case ReadsBody(w.sources):
		w.costs = newCostScanner(w.sources, w.form)
		w.costs.write(p)
	}
	return len(p), nil
}

// End declares the response complete, and returns its outcome, given that of its header.
func (w *ResponseWatch) End(trailer http.Header, outcome error) error {
	if w == nil {
		return outcome
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop()
	w.settleFromBody(true)
	SettleFromHeader(w.permit, w.sources, trailer.Values)
	if w.stream != nil {
		return cmp.Or(outcome, w.refundIfBarren(w.stream.end()))
	}
	if w.rpc == nil {
		return outcome
	}
	code, ok := httpguard.TrailerCode(trailer)
	if w.rpc.framing != httpguard.GRPC {
		code, trailer, ok = w.rpc.status()
	} else if !ok {
		code, ok = httpguard.CodeInternal, true // as its client will report
	}
	if ok {
		return w.rpcOutcome(code, trailer)
	}
	return outcome
}

// Abandon declares that the body broke off with err or, if that is nil, was closed early.
// It returns the error to count.
func (w *ResponseWatch) Abandon(err error) error {
	if w == nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stop()
	if w.rpc != nil {
		if code, trailer, ok := w.rpc.status(); ok {
			return w.rpcOutcome(code, trailer)
		}
		return cmp.Or(err, errRPCAbandoned)
	}
	err = w.settleUnfinished(err)
	if w.stream != nil {
		return w.refundIfBarren(w.stream.abandon(err))
	}
	return err
}

func (w *ResponseWatch) stop() {
	w.ended = true
	if w.rpcTimer != nil {
		w.rpcTimer.Stop()
	}
	if w.costs != nil {
		w.costs.stop()
	}
}

func (w *ResponseWatch) rpcOutcome(code httpguard.RPCCode, trailer http.Header) error {
	w.permit.SetStatus(code.Status())
	SettleFromHeader(w.permit, w.sources, trailer.Values)
	return code.Outcome(trailer)
}
