package redisstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// watchEvery is how often an instance tries a Redis that fails. Otherwise it comes once for each
// heartbeat, which also shows whether the overrides have changed. A subscription could be lost unnoticed.
const watchEvery = heartbeatEvery / 2

// watch does the background work until ctx ends. It closes ready after its first round.
func (f *fleet) watch(ctx context.Context, ready chan<- struct{}) {
	ticker := time.NewTicker(watchEvery)
	defer ticker.Stop()
	err := f.round(ctx)
	close(ready)
	for n := 1; ; n++ {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err != nil || n%2 == 0 || slices.ContainsFunc(f.allNodes(), isFailing) {
			err = f.round(ctx)
		}
	}
}

func isFailing(n *node) bool { return n.health.closed.Load() == 0 }

func (f *fleet) round(ctx context.Context) error {
	l, err := f.connect()
	if err == nil && l.cluster {
		err = f.readTopology(ctx, l)
	}
	// While any of a cluster's nodes answers, the client follows the cluster, and the link still serves that node's keys.
	keepLink := err == nil && l.cluster
	if err == nil {
		err = f.sync(ctx, l)
		for _, n := range f.allNodes() {
			if isFailing(n) {
				f.watching.Go(func() { f.probe(ctx, route{l, n}) })
			}
		}
		if err == nil {
			f.readReceipts()
		}
	}
	switch {
	case ctx.Err() != nil:
	case err == nil:
		f.reportHealthy()
	default:
		f.roster.interrupt()
		f.notify(func(h store.Host) { h.Health(err) })
		if !isErrorReply(err) && !keepLink {
			f.disconnect(err)
		}
	}
	return err
}

func (f *fleet) sync(ctx context.Context, l *link) error {
	revision, heartbeatErr := f.heartbeat(ctx)
	// An error reply, as from a full Redis, must not hold up the other steps.
	if heartbeatErr != nil && !isErrorReply(heartbeatErr) {
		return heartbeatErr
	}
	err := f.refreshUnlessAt(ctx, revision)
	if err == nil {
		err = f.Repair(ctx)
	}
	if err != nil && !isErrorReply(err) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
	defer cancel()
	l.keepWarm(ctx)
	return cmp.Or(err, heartbeatErr)
}

// connect returns the link, and makes one if there is none.
func (f *fleet) connect() (*link, error) {
	l, err := f.connected()
	if err != nil {
		// A cluster outlives the nodes that its URL names.
		if l, err = f.dial(f.client.InitAddress); err != nil && len(f.addrs) > 0 {
			l, err = f.dial(f.addrs)
		}
		if err != nil {
			return nil, f.describeError(err)
		}
		f.loss.latest.Store(0)
		f.linkState.Store(&linkState{link: l})
	}
	if l.cluster {
		f.addrs = slices.Collect(maps.Keys(l.client.Nodes()))
	}
	return l, nil
}

// A linkState is a link, or why there is none.
type linkState struct {
	link *link
	err  error
}

func (f *fleet) connected() (*link, error) {
	c := f.linkState.Load()
	return c.link, c.err
}

// disconnect makes calls fail with err until the next link is made.
func (f *fleet) disconnect(err error) {
	if old := f.linkState.Swap(&linkState{err: err}); old.link != nil {
		f.closing.Go(old.link.client.Close) // takes a second if the server does not respond
	}
}
