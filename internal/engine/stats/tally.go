package stats

import (
	"sync"
	"sync/atomic"
)

// A TallyLock guards an estimate, which is not worth a queue: a writer gives up if another writer has
// the lock. It does wait for a reader, which is brief, so that looking at the estimate does not change it.
type TallyLock struct {
	mu      sync.Mutex
	readers atomic.Int32
}

// TryWrite reports whether it has taken the lock, which EndWrite frees.
func (l *TallyLock) TryWrite() bool {
	if l.mu.TryLock() {
		return true
	}
	if l.readers.Load() == 0 {
		return l.mu.TryLock() // a reader may have just left
	}
	l.mu.Lock()
	return true
}

// EndWrite follows a TryWrite that succeeded.
func (l *TallyLock) EndWrite() { l.mu.Unlock() }

// Read takes the lock, which EndRead frees.
func (l *TallyLock) Read() {
	l.readers.Add(1)
	l.mu.Lock()
}

// EndRead follows Read.
func (l *TallyLock) EndRead() {
	l.mu.Unlock()
	l.readers.Add(-1)
}
