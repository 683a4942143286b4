package entrance

import (
	"context"
	"crypto/rand"
	"sync"
	"sync/atomic"
	"time"
)

const (
	keySize = 32
	// keptKeys is how many keys are accepted: the one in use, and those that it has replaced.
	keptKeys = 3
	// The store is asked again so soon after it has answered, and after it has failed.
	askEvery   = 10 * time.Second
	askAgainIn = time.Second
)

// Keys are a process's signing keys. It makes one itself, and takes the store's in its place once it has that.
// It goes on offering its key to the store, so that one which has lost its data gets the same key back.
type Keys struct {
	keys atomic.Pointer[[][]byte]
	due  atomic.Int64 // when the store is next asked

	life   context.Context
	keep   func(ctx context.Context, offer []byte) ([]byte, error)
	first  sync.Once
	asking sync.Mutex
}

// NewKeys makes a key. If there is a store, keep returns the key that it has, after storing the offer if it has none.
func NewKeys(life context.Context, keep func(ctx context.Context, offer []byte) ([]byte, error)) *Keys {
	key := make([]byte, keySize)
	rand.Read(key)
	k := &Keys{life: life, keep: keep}
	k.keys.Store(&[][]byte{key})
	return k
}

// All returns the keys to accept, of which the first is the one to sign with. Only the first call waits for the store.
func (k *Keys) All(now int64) [][]byte {
	if k.keep == nil {
		return *k.keys.Load()
	}
	k.first.Do(func() { k.ask(now) })
	if due := k.due.Load(); now >= due && k.due.CompareAndSwap(due, now+int64(askEvery)) {
		go k.ask(now)
	}
	return *k.keys.Load()
}

// ask takes the store's key. The store reports its own failures.
func (k *Keys) ask(now int64) {
	k.asking.Lock()
	defer k.asking.Unlock()
	if k.life.Err() != nil {
		return
	}
	keys := *k.keys.Load()
	stored, err := k.keep(k.life, keys[0])
	if err != nil {
		k.due.Store(now + int64(askAgainIn))
		return
	}
	k.due.Store(now + int64(askEvery))
	if string(stored) != string(keys[0]) {
		keys = append([][]byte{stored}, keys[:min(len(keys), keptKeys-1)]...)
		k.keys.Store(&keys)
	}
}
