package bulkhead

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/store"
)

// ErrCapped means that a call's key had as many calls as it may.
var ErrCapped = errors.New("the key has too many calls at once")

// A call that waits for a lease asks again after a pause that doubles between these.
const (
	firstLeasePause = 5 * time.Millisecond
	lastLeasePause  = 100 * time.Millisecond
)

// Caps bounds the calls of each key, whether they run or wait for a slot. Each key
// that has calls gets a small Bulkhead of its own. It is safe for concurrent use.
type Caps struct {
	// Rejected and MostRejected are for the caller to count in.
	Rejected     atomic.Int64
	MostRejected limit.Top

	clock func() int64

	mu      sync.Mutex
	config  Config
	leases  store.Leases // nil while each instance counts alone
	keys    map[string]*keyCap
	spare   []*keyCap
	waiting int
}

type keyCap struct {
	*Bulkhead
	caps  *Caps
	key   string
	users int
}

// A Place is one call's part of its key's cap. It is given back with [Place.Leave], exactly once.
// The zero Place is none.
type Place struct {
	of      *keyCap
	slot    Slot
	release func() // of its lease
}

// Configure applies new settings, in which Max is for one key and Queue for all together. Calls wait only if
// MaxWait is set. Leases is nil for a cap in this instance, and is not called again while the cap stays fleet-wide.
func (c *Caps) Configure(cfg Config, leases func() store.Leases) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.config = Config{Max: cfg.Max, Queue: new(0)}
	if cfg.MaxWait != nil && *cfg.MaxWait > 0 {
		c.config.MaxWait = cfg.MaxWait
		*c.config.Queue = DefaultQueue
		if cfg.Queue != nil {
			*c.config.Queue = *cfg.Queue
		}
	}
	if leases == nil {
		c.leases = nil
	} else if c.leases == nil {
		c.leases = leases()
	}
	c.spare = nil
	if c.keys == nil {
		c.keys = map[string]*keyCap{}
	}
	for _, k := range c.keys {
		k.Configure(c.config)
	}
}

// TryEnter takes a place if there is one now.
func (c *Caps) TryEnter(ctx context.Context, now int64, key string) (Place, bool) {
	p, cfg, leases := c.join(key)
	var ok bool
	p.slot, ok = p.of.TryEnter(ctx, now, "", nil)
	if !ok {
		c.part(p.of)
		return Place{}, false
	}
	if leases != nil {
		p.release, ok = leases.Acquire(ctx, key, cfg.Max)
		if !ok {
			p.Leave()
			return Place{}, false
		}
	}
	return p, true
}

// Await waits for a place, if the settings allow. The error is [ErrCapped] or ctx's.
func (c *Caps) Await(ctx context.Context, now int64, key string, priority func(context.Context) int) (Place, error) {
	if !c.startWaiting() {
		return Place{}, ErrCapped
	}
	defer c.stopWaiting()
	p, cfg, leases := c.join(key)
	var err error
	p.slot, _, err = p.of.Enter(ctx, now, "", priority)
	if err != nil {
		c.part(p.of)
		if errors.Is(err, ErrFull) {
			err = ErrCapped
		}
		return Place{}, err
	}
	for pause := firstLeasePause; leases != nil; pause = min(2*pause, lastLeasePause) {
		var ok bool
		p.release, ok = leases.Acquire(ctx, key, cfg.Max)
		if ok {
			break
		}
		err = ErrCapped
		if cfg.MaxWait != nil {
			if left := *cfg.MaxWait - time.Duration(c.clock()-now); left > 0 {
				err = clock.Sleep(ctx, min(left, pause/2+rand.N(pause/2))) //nolint:gosec // jitter
			}
		}
		if err != nil {
			p.Leave()
			return Place{}, err
		}
	}
	return p, nil
}

// Held reports whether p is a place, and not the zero Place.
func (p *Place) Held() bool { return p.of != nil }

// Last reports whether the call may have taken its key's last place. Across a fleet, that is never known to be false.
func (p *Place) Last() bool { return p.slot.last || p.release != nil }

// Leave gives the place back. The zero Place has nothing to give.
func (p *Place) Leave() {
	if !p.Held() {
		return
	}
	if p.release != nil {
		p.release()
	}
	p.of.Leave(p.slot, 0, 0, Unknown)
	p.of.caps.part(p.of)
}

func (c *Caps) startWaiting() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.waiting >= *c.config.Queue {
		return false
	}
	c.waiting++
	return true
}

func (c *Caps) stopWaiting() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting--
}

// Waiting counts the calls that wait for a place.
func (c *Caps) Waiting() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waiting
}

// join counts a call as a user of its key's state, which lasts until the last one parts.
func (c *Caps) join(key string) (Place, Config, store.Leases) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k := c.keys[key]
	if k == nil {
		if last := len(c.spare) - 1; last >= 0 {
			k, c.spare = c.spare[last], c.spare[:last]
		} else {
			k = &keyCap{Bulkhead: New(c.config, c.clock), caps: c}
		}
		k.key = key
		c.keys[key] = k
	}
	k.users++
	return Place{of: k}, c.config, c.leases
}

func (c *Caps) part(k *keyCap) {
	c.mu.Lock()
	defer c.mu.Unlock()
	k.users--
	if k.users > 0 {
		return
	}
	delete(c.keys, k.key)
	k.key = ""
	if len(c.spare) < spareKeys {
		c.spare = append(c.spare, k)
	}
}
