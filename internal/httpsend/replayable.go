package httpsend

import (
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"
)

// MaxBuffered is the size up to which a body is kept in memory for another attempt.
const MaxBuffered = 1 << 20

// MaxBufferedTotal bounds the request bodies that the calls of one [BodyBudget] keep at once.
const MaxBufferedTotal = 64 << 20

// closeGrace is how long a Read may outlast its attempt before the body is closed to interrupt it.
const closeGrace = 500 * time.Millisecond

// A BodyBudget bounds the memory in which calls keep request bodies. The zero value is ready to use.
type BodyBudget struct{ used atomic.Int64 }

// change takes n bytes, if they fit, or returns -n. A nil budget has no bound.
func (b *BodyBudget) change(n int) bool {
	for b != nil && n != 0 {
		used := b.used.Load()
		if used+int64(n) > MaxBufferedTotal {
			return false
		}
		if b.used.CompareAndSwap(used, used+int64(n)) {
			break
		}
	}
	return true
}

var errSuperseded = errors.New("fusebox: the attempt that was sending this body is over")

// A replayableBody gives a request body to one attempt after another. It buffers
// what is read rather than reading ahead, so a streamed body stays streamed.
//
// A transport may still be reading for an attempt that has ended. The next
// attempt waits for that Read, and gets its bytes from the buffer.
type replayableBody struct {
	body   io.ReadCloser
	length int64 // as announced; not positive if unknown
	budget *BodyBudget
	readMu sync.Mutex // held for the length of a Read

	mu      sync.Mutex
	first   attemptBody // saves an allocation
	current *attemptBody
	// unread is the current attempt, if it was closed before its first Read. After a connection
	// turns out to be unusable, net/http closes the body and then sends it over another.
	unread    *attemptBody
	buffering bool
	buffer    []byte
	reserved  int   // of the budget
	reading   bool  // a Read of body is under way
	discarded bool  // part of body was read and not buffered
	err       error // how body ended
	last      bool  // no attempt follows the current one
	closed    bool
}

// An attemptBody is one attempt's reader of a replayableBody.
type attemptBody struct {
	*replayableBody
	permits Permits
	offset  int
	started bool
}

func (b *replayableBody) newAttempt(permits Permits) *attemptBody {
	b.mu.Lock()
	defer b.mu.Unlock()
	a := &b.first
	if a.replayableBody != nil {
		a = new(attemptBody)
	}
	*a = attemptBody{replayableBody: b, permits: permits}
	b.current, b.unread = a, nil
	return a
}

// keep starts to buffer the body, if none of it has been read and there is room.
func (b *replayableBody) keep() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.buffering && !b.discarded && !b.last && b.length <= MaxBuffered {
		b.buffering = b.reserve(int(max(b.length, 0)))
	}
}

// reserve makes room for size bytes in the buffer, if the budget allows.
func (b *replayableBody) reserve(size int) bool {
	if size <= b.reserved {
		return true
	}
	size = max(size, min(2*b.reserved, MaxBuffered))
	if size > MaxBuffered || !b.budget.change(size-b.reserved) {
		return false
	}
	b.buffer = append(make([]byte, 0, size), b.buffer...)
	b.reserved = size
	return true
}

// stopBuffering gives the buffer's room back to the budget.
func (b *replayableBody) stopBuffering() {
	b.budget.change(-b.reserved)
	b.buffering = false
	b.reserved = 0
}

// replayable reports whether the body can be sent again from its start.
func (b *replayableBody) replayable() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.intact()
}

// rewind takes the body away from the current attempt, if it is replayable.
func (b *replayableBody) rewind() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.intact() {
		b.current, b.unread = nil, nil
	}
	return b.intact()
}

func (b *replayableBody) intact() bool {
	return !b.discarded && !b.closed && (b.err == nil || errors.Is(b.err, io.EOF))
}

// readErr returns the error with which the body broke off, if it did.
func (b *replayableBody) readErr() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if errors.Is(b.err, io.EOF) {
		return nil
	}
	return b.err
}

// release closes the body as soon as no attempt has it.
func (b *replayableBody) release() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.stopBuffering()
	b.last = true
	if b.current == nil {
		b.close()
	} else if b.current.offset >= len(b.buffer) && !b.reading {
		b.buffer = nil
	}
}

func (b *replayableBody) close() {
	if !b.closed {
		b.closed = true
		b.buffer = nil
		_ = b.body.Close() // nothing that was read depends on it
	}
}

func (a *attemptBody) Read(p []byte) (int, error) {
	a.permits.Pause()
	defer a.permits.Resume()
	a.readMu.Lock()
	defer a.readMu.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.started = true
	if a.unread == a && !a.closed {
		a.current, a.unread = a, nil
	}
	switch {
	case a.current != a:
		return 0, errSuperseded
	case a.offset < len(a.buffer):
		n := copy(p, a.buffer[a.offset:])
		a.offset += n
		return n, nil
	case a.err != nil:
		return 0, a.err
	}

	a.reading = true
	a.discarded = !a.buffering
	a.mu.Unlock()
	n, err := a.body.Read(p)
	a.mu.Lock()
	a.reading = false

	if !a.closed {
		a.err = err
	}
	a.offset += n
	switch {
	case a.buffering && a.reserve(a.offset):
		a.buffer = append(a.buffer, p[:n]...)
	case a.current == a:
		a.stopBuffering()
		a.buffer = nil
		a.discarded = true
	case !a.closed: // the next attempt may have begun, and needs these bytes even if there is no room
		a.stopBuffering()
		a.buffer = append(a.buffer, p[:n]...)
		a.discarded = true
	}
	return n, err
}

// Close closes the underlying body if no attempt follows, or to interrupt a Read that does not end soon.
func (a *attemptBody) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current != a {
		return nil
	}
	if !a.started {
		a.unread = a
	}
	a.current = nil
	if a.last || a.reading && !a.buffering {
		a.close()
	} else if a.reading {
		time.AfterFunc(closeGrace, a.interrupt)
	}
	return nil
}

func (b *replayableBody) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.reading && b.current == nil {
		b.close()
	}
}
