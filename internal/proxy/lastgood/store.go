// Package lastgood keeps the last good response to each GET, for the proxy to serve when an upstream cannot.
package lastgood

import (
	"crypto/sha256"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/maypok86/otter/v2"

	"github.com/fusebox/fusebox/internal/engine/fetch"
)

const (
	// MaxBody is the longest body that is kept.
	MaxBody = 1 << 20
	// MaxSize bounds all that a store keeps, headers and bookkeeping included.
	MaxSize = 64 << 20
	// maxRecording bounds the bodies that are still arriving.
	maxRecording = 16 << 20

	entryOverhead, fieldOverhead = 640, 96
)

// A Store is safe for concurrent use.
//
// It has three kinds of entry. A URL leads to a target. A request's parts lead to a resource, which belongs to a
// target and lists the headers by which its responses vary. The resource's id and the request's values for those lead
// to the response. Deleting a target or a resource thus puts all its responses out of reach.
type Store struct {
	cache     *otter.Cache[key, *entry]
	fetches   fetch.Tracker[key]
	lastID    atomic.Uint64
	recording atomic.Int64 // bytes
}

type key [sha256.Size]byte

type entry struct {
	maxAge time.Duration

	// Of a target or a resource:
	id uint64

	// Of a resource:
	targetID uint64
	vary     []string

	// Of a response:
	header    http.Header
	body      []byte
	stored    time.Time
	usableFor time.Duration // by its own directives
}

// New returns an empty store. It must be closed.
func New() *Store {
	return &Store{cache: otter.Must(&otter.Options[key, *entry]{
		MaximumWeight:    MaxSize,
		Weigher:          func(_ key, e *entry) uint32 { return e.size() },
		ExpiryCalculator: otter.ExpiryWritingFunc(func(e otter.Entry[key, *entry]) time.Duration { return e.Value.maxAge }),
		Executor:         func(evict func()) { evict() }, // so that a flood of writes cannot outrun eviction
	})}
}

// Close stops the store's goroutine.
func (s *Store) Close() { s.cache.StopAllGoroutines() }

func (e *entry) size() uint32 {
	n := entryOverhead + cap(e.body)
	for name, values := range e.header {
		for _, value := range values {
			n += fieldOverhead + len(name) + len(value)
		}
	}
	for _, name := range e.vary {
		n += fieldOverhead + len(name)
	}
	return uint32(n) //nolint:gosec // headers and body are each at most 1 MiB
}

// Get returns the last good response to r, if it is no older than maxAge.
// The header is the caller's own and has Age set; its values and the body must not be changed.
func (s *Store) Get(r *Request, maxAge time.Duration) (header http.Header, body []byte, ok bool) {
	e := s.find(r)
	if e == nil {
		return nil, nil, false
	}
	age := time.Since(e.stored)
	if age > maxAge || age >= e.usableFor {
		return nil, nil, false
	}
	header = e.header.Clone()
	header.Set("Age", strconv.Itoa(int((seconds(header.Get("Age")) + age).Seconds())))
	header.Set("Content-Length", strconv.Itoa(len(e.body)))
	return header, e.body, true
}

// find returns the newest response that r may be served, whatever its age, or nil.
func (s *Store) find(r *Request) *entry {
	resource := s.resourceOf(r)
	if resource == nil {
		return nil
	}
	own, _ := s.cache.GetIfPresent(r.responseKey(resource, false))
	public, _ := s.cache.GetIfPresent(r.responseKey(resource, true))
	if own == nil || public != nil && public.stored.After(own.stored) {
		return public
	}
	return own
}

func (s *Store) resourceOf(r *Request) *entry {
	target, _ := s.cache.GetIfPresent(r.target)
	resource, _ := s.cache.GetIfPresent(r.resource)
	if target == nil || resource == nil || resource.targetID != target.id {
		return nil
	}
	return resource
}

// Invalidate deletes every response for a URL, and discards those that are still under way.
func (s *Store) Invalidate(url string) { s.delete(targetKey(url)) }

func (s *Store) delete(k key) {
	deletion := s.fetches.Begin(k)
	defer deletion.End()
	deletion.Deleted()
	s.cache.Invalidate(k)
}

// put stores a target or a resource, unless it was deleted during the fetch, and reports whether it did.
// It takes over the id of one that is like it, so that what belongs to that stays within reach.
func (s *Store) put(k key, during fetch.Fetch[key], e *entry) bool {
	s.cache.Compute(k, func(old *entry, found bool) (*entry, otter.ComputeOp) {
		switch {
		case during.Stale():
			return old, otter.CancelOp
		case found && old.targetID == e.targetID && slices.Equal(old.vary, e.vary):
			e.id = old.id
			e.maxAge = max(e.maxAge, old.maxAge) // routes with different ages may share a target
		default:
			e.id = s.lastID.Add(1)
		}
		return e, otter.WriteOp
	})
	return e.id != 0
}
