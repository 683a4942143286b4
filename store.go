package fusebox

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/diff"
	"github.com/fusebox/fusebox/internal/engine/store"
)

// StoreStatus describes the [Store]. It is zero for a Box without one.
type StoreStatus struct {
	// Kind is "disk" or "redis".
	Kind string `json:"kind"`
	// State is [Up] or [Down].
	State State     `json:"state"`
	Since time.Time `json:"since"`
	Error string    `json:"error,omitempty"`
	// Instances counts those last seen in the fleet, this one included.
	Instances int `json:"instances"`
	// MixedRules is set while some of them run other rules, or have other Sections.
	MixedRules bool `json:"mixed_rules,omitempty"`
	// Sections is a hash of what was given to [Box.NoteSection], such as the proxy's routes.
	Sections string `json:"sections,omitempty"`
	// SharedName is set while another of them has this one's name.
	SharedName bool `json:"shared_name,omitempty"`
}

// A storeHost joins a Box to its store, and is the [store.Host] that the store reports to.
type storeHost struct {
	box     *Box
	backend store.Store      // nil without a store
	fleet   *admission.Fleet // nil without Redis
	follows atomic.Bool      // another instance journals what happens to all of them
	started sync.Once
	report  lastReport // only Report uses it

	// Box.mu guards these.
	status   StoreStatus
	peers    store.Peers
	sections map[string]diff.Tree
}

func (h *storeHost) open(b *Box, s Store) {
	h.box = b
	if s == nil {
		return
	}
	h.backend = store.Open(s)
	h.status = StoreStatus{Kind: h.backend.Kind(), State: Up, Since: clock.Wall(), Instances: 1}
	if shared, ok := h.backend.(store.Fleet); ok {
		h.fleet = &admission.Fleet{Store: shared, Clock: &b.clock}
	}
}

func (h *storeHost) close() error {
	if h.backend == nil {
		return nil
	}
	if h.fleet != nil {
		h.fleet.Close()
	}
	return h.backend.Close()
}

// err returns why the store is down, or nil.
func (h *storeHost) err() error {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	if h.status.State == Down {
		return errors.New(h.status.Error)
	}
	return nil
}

func (h *storeHost) Instance() string     { return h.box.events.instance }
func (h *storeHost) RulesVersion() string { return *h.box.events.version.Load() }

// Health notes whether the store works, and journals each change of that.
func (h *storeHost) Health(err error) {
	h.box.mu.Lock()
	defer h.box.mu.Unlock()
	s := &h.status
	s.Error = sampleOf(err)
	state, cause := Up, "the "+s.Kind+" store works again"
	if err != nil {
		state, cause = Down, "the "+s.Kind+" store fails"
		if h.fleet != nil {
			cause += ", so fleet limits follow on_store_error"
		}
	}
	if state == s.State {
		return
	}
	e := Event{Kind: KindStore, From: s.State, To: state, Cause: cause, Error: s.Error}
	s.State = state
	s.Since = clock.Wall()
	h.box.events.emit(e, true)
}
