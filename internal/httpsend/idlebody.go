package httpsend

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
)

var errUnread = fmt.Errorf("%w: the answer's body lay unread for too long", fusebox.ErrTimeout)

// An idleTimeoutBody closes itself if it is not read in time. The permit is paused
// between reads, so a leaked body would otherwise hold its slot for ever.
type idleTimeoutBody struct {
	inner   *permitBody
	timeout time.Duration
	timer   *time.Timer // runs between one Read and the next
	expired atomic.Bool
}

func newIdleTimeoutBody(inner *permitBody, timeout time.Duration) *idleTimeoutBody {
	b := &idleTimeoutBody{inner: inner, timeout: timeout}
	b.timer = time.AfterFunc(timeout, func() {
		b.expired.Store(true)
		inner.finish(httpguard.ClientFault(errUnread))
		_ = inner.body.Close() // nobody is waiting for it
	})
	return b
}

func (b *idleTimeoutBody) Read(p []byte) (int, error) {
	running := b.timer.Stop()
	if b.expired.Load() {
		return 0, errUnread
	}
	n, err := b.inner.Read(p)
	if running && err == nil {
		b.timer.Reset(b.timeout)
	}
	return n, err
}

func (b *idleTimeoutBody) Close() error {
	b.timer.Stop()
	return b.inner.Close()
}
