// Package redisstore shares limits, overrides and the journal between the
// instances of a service, through Redis or Valkey: one server, Sentinel or Cluster.
//
// A limit with scope "fleet" is decided by a script on Redis's clock. While
// Redis is unavailable each limit follows its OnStoreError, and the store reconnects
// by itself. See docs/reference/redis.md for URLs, permissions and what an outage costs.
package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	_ "embed"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/rueidis"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/store"
)

// Options adjust [Open]. A nil *Options means the defaults. A field that is set
// beats the URL's parameter of the same name.
type Options struct {
	// Namespace keeps apart the limits, overrides, journals and rosters of
	// services that share one Redis. It is "default" by default.
	Namespace string
	// Timeout is how long a call waits for Redis before its limits follow
	// their OnStoreError, 100ms by default.
	Timeout time.Duration
	// TLS is the configuration for a rediss:// URL.
	TLS *tls.Config
}

// Open returns a store for [fusebox.Options], which serves one Box. It checks
// the URL, such as "redis://:password@localhost:6379/0", and does not connect:
// the Box does, and starts even if Redis is down. No error shows the password.
func Open(url string, opts *Options) (fusebox.Store, error) {
	c, err := parse(url, *cmp.Or(opts, &Options{}))
	if err != nil {
		return nil, fmt.Errorf("cannot use the Redis URL: %w", err)
	}
	return store.Seal(newFleet(c)), nil
}

var (
	//go:embed start.lua
	startLua string
	//go:embed bucket.lua
	bucketLua string
	//go:embed window.lua
	windowLua string
	//go:embed restore.lua
	restoreLua string
	//go:embed take.lua
	takeLua string

	takeScript = newScript(startLua + bucketLua + windowLua + restoreLua + takeLua)
)

// A fleet is the [store.Fleet] on Redis.
type fleet struct {
	config
	keys  keyspace
	clock clock

	linkState atomic.Pointer[linkState]
	node
	topology atomic.Pointer[topology] // nil unless it is a cluster
	roster   roster
	receipts receipts
	undoing  atomic.Int64 // goroutines that may yet send a refund
	holding  time.Time    // since when Hold has worked
	addrs    []string     // a cluster's, as last seen; only the watcher uses them

	refreshMu sync.Mutex
	read      bookmark // of the overrides that the host has
	readAt    time.Time
	loss      lossSigns

	notifyMu sync.Mutex
	host     store.Host
	closed   bool

	stop              context.CancelFunc
	watching, closing sync.WaitGroup
	closeOnce         sync.Once
}

var _ store.Fleet = (*fleet)(nil)

func newFleet(c config) *fleet {
	f := &fleet{config: c, keys: newKeyspace(c.namespace)}
	f.roster.run = strings.ToLower(rand.Text())
	f.linkState.Store(&linkState{err: errConnecting})
	f.health.start(c.backgroundTimeout())
	return f
}

// Kind implements [store.Store].
func (f *fleet) Kind() string { return "redis" }

// Start implements [store.Store].
func (f *fleet) Start(host store.Host) {
	var ctx context.Context
	ctx, f.stop = context.WithCancel(context.Background())
	f.host = host
	ready := make(chan struct{})
	f.watching.Go(func() { f.watch(ctx, ready) })
	select {
	case <-ready:
	case <-time.After(f.backgroundTimeout()):
		f.notify(func(h store.Host) { h.Health(f.describeError(errTimeout)) })
	}
}

// Close implements [store.Store].
func (f *fleet) Close() error {
	f.closeOnce.Do(func() {
		f.notifyMu.Lock()
		f.closed = true
		f.notifyMu.Unlock()
		if f.stop != nil {
			f.stop()
			f.watching.Wait()
			f.readReceipts()
			f.drain()
			f.leave()
		}
		f.disconnect(errClosed)
		f.closing.Wait()
	})
	return nil
}

// notify calls the host, one call at a time, and never after Close.
func (f *fleet) notify(send func(store.Host)) {
	f.notifyMu.Lock()
	defer f.notifyMu.Unlock()
	if !f.closed {
		send(f.host)
	}
}

// do runs a script for background or admin work, under the longer timeout.
func (f *fleet) do(ctx context.Context, s *script, r run) (rueidis.RedisResult, error) {
	l, err := f.connected()
	if err != nil {
		return rueidis.RedisResult{}, err
	}
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	result := l.eval(ctx, s, r)[0]
	return result, f.describeError(result.Error())
}

// list is do for a script that returns strings.
func (f *fleet) list(ctx context.Context, s *script, r run) ([]string, error) {
	result, err := f.do(ctx, s, r)
	if err != nil {
		return nil, err
	}
	list, err := result.AsStrSlice()
	return list, f.describeError(err)
}
