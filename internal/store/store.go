// Package store is the seam between a Box and where it keeps things.
//
// The Box encodes overrides, events and reports as JSON. A store keeps those
// bytes under a format version of its own, and does not look inside.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"time"
)

// ErrUnconfirmed marks the failure of a change that the store may have made, or may yet make.
var ErrUnconfirmed = errors.New("the change may have been made")

// ReportWithin is how soon a changed report reaches the store.
const ReportWithin = 4 * time.Second

// A Store keeps overrides and the journal. It is safe for concurrent use.
type Store interface {
	// Kind is "disk" or "redis".
	Kind() string
	// Start is called once, before any method but Kind and Close. If the store can be
	// reached promptly, it calls host.Overrides before it returns.
	Start(host Host)
	// Put replaces the override with the same key, and Delete removes one. Both
	// return only once the change is durable and host.Overrides has been told.
	Put(ctx context.Context, override Override) error
	Delete(ctx context.Context, key string) error
	// Append adds entries to the journal, which forgets its oldest. After an
	// error the Box offers the same entries again later.
	Append(ctx context.Context, entries []Entry) error
	// Journal returns at most n entries, newest first: all, or those with the given name.
	Journal(ctx context.Context, name string, n int) ([]Entry, error)
	// Close stops all work. No call to the Host follows it.
	Close() error
}

// A Fleet is a Store that many instances share.
type Fleet interface {
	Store
	Counter
	// Refresh returns once the Host has been told of the overrides as they are now.
	Refresh(ctx context.Context) error
	// Repair makes the changes of Host.Repairs, unless the overrides have changed since the Host was told of them.
	Repair(ctx context.Context) error
	// Hold renews notices, so that the fleet announces each only once.
	Hold(ctx context.Context, notices []Notice) (Held, error)
	// Reports returns the latest Host.Report of every live instance.
	Reports(ctx context.Context) ([]json.RawMessage, error)
}

// A Host is the Box, as its store sees it. No method blocks or calls the store.
type Host interface {
	// Instance names the Box.
	Instance() string
	// RulesVersion identifies the rules in force.
	RulesVersion() string
	// SectionsVersion identifies the other sections of the rules file. It may be empty.
	SectionsVersion() string
	// Report describes the Box to the rest of the fleet. It returns the same bytes while nothing changes.
	Report() json.RawMessage
	// Overrides gives every stored override. It may repeat itself, but the
	// store never gives an older set after a newer one.
	Overrides(all []Override)
	// OverridesChanged gives those that have changed since the host was last told. One without Data is gone.
	OverridesChanged(changes []Override)
	// DataLost comes before Overrides, if the store has lost some or all of its data since the last set.
	DataLost()
	// Repairs returns some of what the store lacks or has wrongly; an Override without Data is to be deleted.
	// The store calls done if it has made the changes.
	Repairs() (changes []Override, done func())
	// Interrupted names an instance that used the state folder, and ended without closing it.
	Interrupted(instance string)
	// Peers comes before each Roster.
	Peers(peers Peers)
	// Health says that the store fails, and why, or with nil that it works. It may repeat itself.
	Health(err error)
	// Roster gives the rules version of each live instance, by name.
	Roster(versions map[string]string)
}

// Peers is what instances know of each other beyond their rules' versions.
type Peers struct {
	// SharedName is set while another live instance has this one's name.
	SharedName bool
	// Alias is this instance's name in the roster, if another had its own name first.
	Alias string
	// Sections has each instance's SectionsVersion, by its name in the roster.
	Sections map[string]string
	// Lost are instances that stopped without leaving. Only one instance is told of each.
	Lost []Lost
}

// Lost is an instance whose heartbeats stopped.
type Lost struct {
	Name     string
	LastSeen time.Time
}

// A Notice is something to announce. It lasts until no instance has renewed it for Lease.
type Notice struct {
	ID    string
	Lease time.Duration
	// End is handed to one instance when the notice has lapsed, unless it is empty.
	End string
	// KeepEnd leaves a notice that is held already with the End that it has.
	KeepEnd bool
}

// Held is what this instance, and no other, is to announce.
type Held struct {
	// Begun has the IDs that no instance held, and Ended the End of each notice that has lapsed.
	Begun, Ended []string
	// Leader is set for one instance, which speaks for all if the store fails.
	Leader bool
}

// An Override is stored until it expires.
type Override struct {
	Key     string
	Expires time.Time
	Data    json.RawMessage
}

// An Entry is an event in the journal.
type Entry struct {
	// Name is the guard, limit or switch that it is about, if any.
	Name string
	Data json.RawMessage
	// Time is when it happened. A Fleet keeps entries in that order.
	Time time.Time
}

// A Handle carries a Store through the public API without showing its methods.
type Handle interface {
	Close() error
	open() Store
}

type handle struct{ s Store }

func (h handle) Close() error { return h.s.Close() }
func (h handle) open() Store  { return h.s }

// Seal wraps s for fusebox.Options.
func Seal(s Store) Handle { return handle{s} }

// Open returns the Store in h.
func Open(h Handle) Store { return h.open() }
