package proxy

import (
	"sync"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/httpguard"
)

// mostLargeBuffers bounds what slow downloads can hold, at 32 MiB. The rest make do with an ordinary buffer.
const mostLargeBuffers = 128

// A largeBuffer moves a long response in an eighth of the system calls.
type largeBuffer [8 * httpguard.ChunkSize]byte

// largeBuffers lends them out. The zero value is ready to use.
type largeBuffers struct {
	pool sync.Pool
	lent atomic.Int32
}

// take returns nil if too many are lent.
func (l *largeBuffers) take() *largeBuffer {
	if l.lent.Add(1) > mostLargeBuffers {
		l.lent.Add(-1)
		return nil
	}
	if b, ok := l.pool.Get().(*largeBuffer); ok {
		return b
	}
	return new(largeBuffer)
}

func (l *largeBuffers) giveBack(b *largeBuffer) {
	l.pool.Put(b)
	l.lent.Add(-1)
}
