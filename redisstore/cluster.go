package redisstore

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/redis/rueidis"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	clusterSlots  = 16384
	topologyEvery = time.Second
)

// A node is the batches and the breaker of one primary, so that a cluster's node which
// is slow or down holds up no other's keys. The client still routes each command itself.
type node struct {
	health health
	queue  queue
	clock  serverClock
}

// A topology says which of a cluster's primaries has each slot. It does not change.
type topology struct {
	bySlot [clusterSlots]*node
	byAddr map[string]*node
	// source is the node that described it, at that time.
	source string
	at     time.Time
}

// nodeOf returns the node that has a caller's keys. The fleet's own stands for a single server, and for one that is not known.
func (f *fleet) nodeOf(l *link, caller fingerprint.Sum) *node {
	if t := f.topology.Load(); l.cluster && t != nil {
		command := l.client.B().Get().Key(hashTag(caller)).Build() // only to hash the text between a key's braces
		if n := t.bySlot[command.Slot()%clusterSlots]; n != nil {
			return n
		}
	}
	return &f.node
}

func (f *fleet) allNodes() []*node {
	all := []*node{&f.node}
	if t := f.topology.Load(); t != nil {
		all = slices.AppendSeq(all, maps.Values(t.byAddr))
	}
	return all
}

// readTopology asks the node that replied last time or, if that fails, all of them. It fails if none replies.
// If the ACL user may not ask, no slot is known, and one breaker covers all nodes.
func (f *fleet) readTopology(ctx context.Context, l *link) error {
	old := f.topology.Load()
	if old == nil {
		old = new(topology)
	} else if time.Since(old.at) < topologyEvery {
		return nil
	}
	clients := l.client.Nodes()
	var next *topology
	var err error
	if source, ok := clients[old.source]; ok {
		next, err = f.askTopology(ctx, old, map[string]rueidis.Client{old.source: source})
	}
	if next == nil {
		next, err = f.askTopology(ctx, old, clients)
	}
	if err = f.describeError(err); isErrorReply(err) {
		next = &topology{at: time.Now()}
	} else if err != nil {
		return err
	}
	f.topology.Store(next)
	return nil
}

// askTopology returns the first reply.
func (f *fleet) askTopology(ctx context.Context, old *topology, clients map[string]rueidis.Client) (*topology, error) {
	type answer struct {
		source string
		ranges []rueidis.RedisMessage
		err    error
	}
	answers := make(chan answer, len(clients))
	for addr, client := range clients {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, f.backgroundTimeout())
			defer cancel()
			ranges, err := client.Do(ctx, client.B().ClusterSlots().Build().ToPipe()).ToArray()
			answers <- answer{addr, ranges, err}
		}()
	}
	a := answer{err: errConnecting}
	for range clients {
		if a = <-answers; a.err == nil {
			return f.newTopology(old, a.source, a.ranges), nil
		}
	}
	return nil, a.err
}

// newTopology reads the reply to CLUSTER SLOTS. A primary that was known keeps its node.
func (f *fleet) newTopology(old *topology, source string, ranges []rueidis.RedisMessage) *topology {
	t := &topology{byAddr: map[string]*node{}, source: source, at: time.Now()}
	for _, r := range ranges {
		fields, _ := r.ToArray() // the first slot, the last, the primary, and any replicas
		if len(fields) < 3 {
			continue
		}
		primary, _ := fields[2].ToArray()
		if len(primary) < 2 {
			continue
		}
		host, _ := primary[0].ToString()
		port, _ := primary[1].AsInt64()
		addr := fmt.Sprint(host, ":", port)
		if t.byAddr[addr] == nil {
			if t.byAddr[addr] = old.byAddr[addr]; t.byAddr[addr] == nil {
				t.byAddr[addr] = new(node)
				t.byAddr[addr].health.start(f.backgroundTimeout())
			}
		}
		first, _ := fields[0].AsInt64()
		last, _ := fields[1].AsInt64()
		for slot := max(first, 0); slot <= min(last, clusterSlots-1); slot++ {
			t.bySlot[slot] = t.byAddr[addr]
		}
	}
	return t
}
