// Package adminapi is what the admin API's server and its clients agree on:
// routes, bodies, errors and who may call. panel/openapi.json describes the same.
package adminapi

import (
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// Root starts every route, after the prefix that the panel is mounted under.
const Root = "/api/v1/"

// The routes. Any of them may respond with a [Problem].
const (
	StatusPath    = Root + "status"         // GET: a fusebox.Status
	HealthPath    = Root + "health"         // GET, with optional "name", "n" and "rules": a Health
	ListPath      = Root + "list"           // GET, with optional "kind", "q", "name", "offset", "n" and "fleet": a List
	FleetPath     = Root + "fleet"          // GET: a Fleet
	JournalPath   = Root + "journal"        // GET, with optional "name", "about", "q" and "n": a Journal
	IncidentsPath = Root + "incidents"      // GET, with optional "id", "name", "since" and "n": Incidents
	RulesPath     = Root + "rules"          // GET, with optional "name": Rules
	RatesPath     = Root + "rates"          // GET: calls a second, just now
	HistoryPath   = Root + "history"        // GET: the same for each of the last seconds
	AccessPath    = Root + "access"         // GET: an Access
	OverridePath  = Root + "overrides"      // POST a SetOverride: the fusebox.Override now in force
	OverridesPath = Root + "overrides/list" // GET, with "q", "newest", or "kind", "name" and "key": Overrides
	UndoPath      = Root + "overrides/undo" // POST an UndoOverride: 204
	KeyPath       = Root + "limits/key"     // POST a LimitKey, which changes nothing: a KeyUsage
	ResetPath     = Root + "limits/reset"   // POST a ResetKey: 204
	UsagePath     = Root + "limits/usage"   // GET, with "name" and optional "period", "n" and "format": see UsageHeading
	OpenAPIPath   = Root + "openapi.json"   // GET: the description of all this
)

// Bounds on a request.
const (
	MaxBody           = 64 << 10
	DefaultEvents     = 100
	MaxEvents         = 1000
	DefaultConditions = 100
	DefaultRows       = 50
	MaxRows           = 1000
)

// A Fleet is every instance's status. Without Redis there is one.
type Fleet struct {
	Instances []fusebox.Status `json:"instances"`
}

// A Journal lists events, newest first.
type Journal struct {
	Events []fusebox.Event `json:"events"`
	// StoreError is set if the store failed. Events are then those that the instance remembers.
	StoreError string `json:"store_error,omitempty"`
}

// Rules are the rules in force, as a file and, by name, in plain words.
type Rules struct {
	Version  string              `json:"version"`
	YAML     string              `json:"yaml"`
	Guards   map[string][]string `json:"guards"`
	Limits   map[string][]string `json:"limits"`
	Switches map[string][]string `json:"switches"`
	Links    []Link              `json:"links"`
	// OwnRates says, if one limit was asked for, who keeps a rate of their own under its override.
	OwnRates []string `json:"own_rates,omitempty"`
}

// A Link says that one rule acts on another: a limit or a switch on a guard,
// or a guard or a switch on a switch.
type Link struct {
	From Ref `json:"from"`
	To   Ref `json:"to"`
}

// A Ref names a rule. Its Kind is "guard", "limit" or "switch".
type Ref struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Access says what the caller may do.
type Access struct {
	// Writable is set if the role may change anything. Name is empty unless the panel knows who the caller is.
	Writable bool   `json:"writable"`
	Name     string `json:"name,omitempty"`
	Role     Role   `json:"role"`
}

// SetOverride is the request to set an override. Rate and For are as a person typed them.
type SetOverride struct {
	Kind fusebox.Kind `json:"kind"`
	Name string       `json:"name"`
	// State is for a breaker or a switch, Rate for a limit.
	State fusebox.State `json:"state,omitempty"`
	Rate  string        `json:"rate,omitempty"`
	// For is a duration, an hour if empty.
	For    string `json:"for,omitempty"`
	Author string `json:"author,omitempty"`
	Reason string `json:"reason,omitempty"`
	// Local applies it to the instance that receives the request, without storing it.
	Local bool `json:"local,omitempty"`
	// Key confines it to one key or replica.
	Key string `json:"key,omitempty"`
	// Share and Delay are for a drill, as a person typed them.
	Share string `json:"share,omitempty"`
	Delay string `json:"delay,omitempty"`
	// Until takes the place of For.
	Until time.Time `json:"until,omitzero"`
	// Replaces is the Since of the override that the caller means to replace,
	// or [NoOverride]. If another is in force, the response is a [Conflict].
	Replaces string `json:"replaces,omitempty"`
}

// NoOverride says that the caller expects to replace none.
const NoOverride = "none"

// SameSubject reports whether a change is to the rule and the key that a listed override holds.
func SameSubject(listed, change fusebox.Override) bool {
	return listed.Kind == change.Kind && listed.Name == change.Name &&
		(listed.Key == change.Key || listed.Key == fingerprint.Of(change.Key).String())
}

// Overrides are those in force on any instance.
type Overrides struct {
	Overrides []fusebox.Override `json:"overrides"`
	// StoreError is set if the store failed. They are then those that the instance knows.
	StoreError string `json:"store_error,omitempty"`
}

// A LimitKey names one counter of a limit. The empty key is the shared one.
type LimitKey struct {
	Name string `json:"name"`
	Key  string `json:"key,omitempty"`
}

// ResetKey is the request to forget what a key has spent.
type ResetKey struct {
	Name   string `json:"name"`
	Key    string `json:"key,omitempty"`
	Author string `json:"author,omitempty"`
	Reason string `json:"reason,omitempty"`
}

// KeyUsage is what a key has spent and has left.
type KeyUsage struct {
	Name string `json:"name"`
	// Key is a fingerprint if it may be a secret.
	Key  string `json:"key,omitempty"`
	Rate string `json:"rate"`
	Tier string `json:"tier,omitempty"`
	// TierUnknown is set if the limit has tiers, and no call of the key is counted that would tell its own.
	TierUnknown bool          `json:"tier_unknown,omitempty"`
	Scope       fusebox.Scope `json:"scope"`
	Allowed     bool          `json:"allowed"`
	Spent       int64         `json:"spent"`
	// Remaining is nil if the rate is unlimited.
	Remaining  *int64        `json:"remaining,omitempty"`
	RetryAfter time.Duration `json:"retry_after_ns"`
	Reset      time.Duration `json:"reset_ns"`
}

// UndoOverride is the request to end an override.
type UndoOverride struct {
	Kind   fusebox.Kind `json:"kind"`
	Name   string       `json:"name"`
	Author string       `json:"author,omitempty"`
	Reason string       `json:"reason,omitempty"`
	Local  bool         `json:"local,omitempty"`
	// Key and Replaces are as in [SetOverride].
	Key      string `json:"key,omitempty"`
	Replaces string `json:"replaces,omitempty"`
}
