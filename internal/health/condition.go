// Package health judges what is in trouble, since when, why, and what happens
// next. The status command, the admin API, the dashboard and notifications all show its judgement.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/recorder"
)

// A Level says how serious a [Condition] is.
type Level string

// The levels, worst first.
const (
	Bad     Level = "bad"
	Warn    Level = "warn"
	Held    Level = "held"    // by an override
	Unknown Level = "unknown" // it may be in trouble
	Note    Level = "note"

	// These describe a rule that has nothing to list.
	Affected Level = "affected" // by another rule's trouble
	Fine     Level = "fine"
	Idle     Level = "idle"
)

// Rank is lower for a worse level.
func (l Level) Rank() int {
	return slices.Index([]Level{Bad, Warn, Held, Unknown, Note, Affected, Fine, Idle}, l)
}

// Trouble reports whether the level needs an operator's attention.
func (l Level) Trouble() bool { return l == Bad || l == Warn || l == Held }

// A Kind says what a [Condition] is about.
type Kind string

// The kinds, causes before their effects.
const (
	KindStore    Kind = "store"
	KindRules    Kind = "rules"
	KindFleet    Kind = "fleet"
	KindGuard    Kind = "guard"
	KindUpstream Kind = "upstream" // that has no guard, and is counted as one
	KindReplica  Kind = "replica"
	KindKey      Kind = "key"     // of a guard's breaker
	KindCulprit  Kind = "culprit" // a client or a path for which alone a breaker has opened
	KindSwitch   Kind = "switch"
	KindLimit    Kind = "limit"
	KindJWKS     Kind = "jwks"
	KindTokens   Kind = "tokens"
	KindWebhook  Kind = "webhook"
	KindJournal  Kind = "journal"
)

func (k Kind) compare(l Kind) int {
	order := []Kind{
		KindStore, KindRules, KindJWKS, KindTokens, KindFleet, KindGuard, KindUpstream, KindReplica, KindKey,
		KindCulprit, KindSwitch, KindLimit, KindWebhook, KindJournal,
	}
	return slices.Index(order, k) - slices.Index(order, l)
}

// Rule returns the kind of rule that a condition of this kind names, or "" if it names none.
func (k Kind) Rule() Kind {
	switch k {
	case KindGuard, KindUpstream, KindReplica, KindKey, KindCulprit:
		return KindGuard
	case KindSwitch, KindLimit:
		return k
	default:
		return ""
	}
}

// The parts of a guard.
const (
	partBreaker  = "breaker"
	partBulkhead = "bulkhead"
	partFault    = "fault"
)

// A Condition is one thing that holds of a rule or an instance.
type Condition struct {
	Level Level  `json:"level"`
	Kind  Kind   `json:"kind"`
	Name  string `json:"name,omitempty"`
	// Key is a replica's address, a key, or a description of a culprit's calls.
	Key string `json:"key,omitempty"`
	// Part is "breaker", "bulkhead" or "fault", if it is about that part of a guard.
	Part string `json:"part,omitempty"`
	// State is a word or two, such as "open". Cause is a clause, and holds no relative time.
	State string    `json:"state"`
	Cause string    `json:"cause,omitempty"`
	Error string    `json:"error,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Next is in order of time.
	Next []Step `json:"next,omitempty"`
	// Override is the one behind it.
	Override *fusebox.Override `json:"override,omitempty"`
	// In a fleet, OnCount instances have it, and On names the first few. The figures are those of the first.
	On      []string `json:"on,omitempty"`
	OnCount int      `json:"on_count,omitempty"`
	// AsOf is set if its instance cannot be seen, and says when that was last seen.
	AsOf time.Time `json:"as_of,omitzero"`
	// Incident is the ID of the incident that it is part of, or that it follows from.
	Incident string `json:"incident,omitempty"`

	unlisted int64 // the keys that it stands for, if they are too many to list
}

// A Step is something that will happen, at a time if that is known.
type Step struct {
	What string    `json:"what"`
	At   time.Time `json:"at,omitzero"`
}

// An id tells one trouble from another.
type id struct {
	kind            Kind
	name, key, part string
	overrideSince   int64
}

func (c *Condition) id() id {
	id := id{kind: c.Kind, name: c.Name, key: c.Key, part: c.Part}
	switch {
	case c.Override != nil:
		id.overrideSince = c.Override.Since.UnixNano()
	case c.Part == partBreaker:
		id.part = "" // failing, open and ramping up are one outage
	case c.State == rejecting || c.Kind == KindFleet:
		id.part = c.State
	}
	return id
}

// ID is the same for as long as one trouble lasts, whatever its figures and its instance.
func (c Condition) ID() string {
	id := c.id()
	return fmt.Sprintf("%s %q %q %q %d", id.kind, id.name, id.key, id.part, id.overrideSince)
}

// Outdated marks the condition as coming from an instance that was last seen at the given time.
func (c Condition) Outdated(then time.Time) Condition {
	c.Level, c.AsOf, c.Next = Unknown, then, nil
	return c
}

// Subject names what it is about, such as `replica "10.0.0.7:80" of "pay"`.
func (c Condition) Subject() string {
	switch {
	case c.Kind == KindStore:
		return "the " + c.Name + " store"
	case c.Kind.Rule() == "":
		return "the " + string(c.Kind)
	case c.Kind == KindUpstream:
		return fmt.Sprintf("upstream %q", c.Name)
	case c.Key == "":
		return fmt.Sprintf("%s %q", c.Kind.Rule(), c.Name)
	case c.Kind == KindCulprit:
		return fmt.Sprintf("%q at %q", c.Key, c.Name)
	case c.Kind == KindReplica:
		return fmt.Sprintf("replica %q of %q", c.Key, c.Name)
	}
	return fmt.Sprintf("key %q of %s %q", c.Key, c.Kind.Rule(), c.Name)
}

// String is one line, with users' text as it is.
func (c Condition) String() string {
	text := c.Subject() + ": " + c.State
	if c.Cause != "" {
		text += "; " + c.Cause
	}
	if c.Error != "" {
		text += "; error: " + strings.Join(strings.Fields(c.Error), " ")
	}
	return text
}

// worstFirst then puts overrides last and goes by name, so that a row keeps its place whichever instances have it.
func worstFirst(list []Condition) {
	overridesLast := func(c *Condition) int {
		if c.Override != nil {
			return 1
		}
		return 0
	}
	slices.SortStableFunc(list, func(a, b Condition) int {
		order := cmp.Or(a.Level.Rank()-b.Level.Rank(), a.Kind.compare(b.Kind),
			overridesLast(&a)-overridesLast(&b), cmp.Compare(a.Name, b.Name))
		if order == 0 && a.id() == b.id() { // one trouble, as two instances have it
			return recorder.State(b.State).Gravity() - recorder.State(a.State).Gravity()
		}
		return order
	})
}
