package fusebox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/overrides"
	"github.com/fusebox/fusebox/internal/engine/pool"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/units"
)

const (
	defaultOverrideFor = time.Hour
	maxReason          = 1000 // characters
	maxOverrideKey     = 1000 // bytes
	maxOverrideFor     = 366 * units.Day
)

// An Override holds a breaker, a switch or a limit against the rules for a
// while, or runs a drill. There is at most one for each, and for each key.
type Override struct {
	// Kind is [KindBreaker], [KindSwitch], [KindLimit] or [KindFault].
	// A breaker and a drill have their guard's name.
	Kind Kind   `json:"kind"`
	Name string `json:"name"`
	// State is [Open] or [Closed] for a breaker, [On] or [Off] for a switch.
	State State `json:"state,omitempty"`
	// Rate replaces a limit's rate. Keys with a rate of their own keep it.
	Rate   Rate   `json:"rate,omitzero"`
	Author string `json:"author"`
	Reason string `json:"reason"`
	// Since is set by the Box. Until is an hour later by default.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	// Local applies it to this instance alone, without storing it, for when the store is unavailable.
	Local bool `json:"local,omitempty"`
	// Key confines the override of a limit or a breaker to one key, given as it is or as its
	// fingerprint, or to one replica's address. A key that may be a secret is recorded as its fingerprint.
	Key string `json:"key,omitempty"`
	// Share is the share of the guard's attempts that a drill affects, all by default.
	Share Ratio `json:"share,omitempty"`
	// Delay makes a drill start those attempts this late. Without it, they fail unsent.
	Delay time.Duration `json:"delay_ns,omitempty"`

	// The Box sets the rest. Instance is the one that holds a local override.
	Instance string `json:"instance,omitempty"`
	// NoRules marks one that covers nothing, since its rule was renamed or removed.
	NoRules bool `json:"no_rules,omitempty"`
	// Elsewhere marks one that is in force on other instances, and not on this one.
	Elsewhere bool `json:"elsewhere,omitempty"`
}

// A subject is one guard (as KindBreaker), limit or switch, or one key of it.
type subject struct {
	kind      Kind
	name, key string
}

func (o *Override) subject() subject { return subject{o.Kind, o.Name, o.Key} }

// same reports whether o and p are one override, though one of them may have been through the store.
func (o *Override) same(p Override) bool {
	sameEffect := o.State == p.State && o.Rate == p.Rate && o.Share == p.Share && o.Delay == p.Delay
	return o.subject() == p.subject() && sameEffect && o.Since.Equal(p.Since) && o.Until.Equal(p.Until)
}

// ErrUnconfirmed is matched by the error of [Box.Override] or [Box.Undo] if Redis was sent
// the change and did not reply. If it made the change, that applies and is journalled as usual.
var ErrUnconfirmed = store.ErrUnconfirmed

// Override holds a breaker, a switch or a limit against the rules, in place of
// any override that it has, and returns o as it was recorded. With a store it
// returns only once o is stored; if that fails, nothing has changed here, and
// o can be given again with Local set. See also [ErrUnconfirmed].
func (b *Box) Override(ctx context.Context, o Override) (Override, error) {
	o, err := b.prepareOverride(o)
	if err != nil {
		return Override{}, err
	}
	all := &b.overrides
	all.changing.Lock()
	defer all.changing.Unlock()
	if !all.hasRoomFor(o.subject()) {
		var v validator
		v.Addf(nil, "there are %d overrides already, which is the most: undo some, or ban a range", maxOverrides)
		return Override{}, v.Err()
	}
	all.noteRequest(o)
	if b.store.backend == nil || o.Local {
		all.setLocal(o.subject(), entryOf(o))
		return o, nil
	}
	if err := b.store.backend.Put(ctx, o.record()); err != nil {
		return Override{}, storeFailure("the override was not stored", err)
	}
	all.setLocal(o.subject(), nil)
	return o, nil
}

// Undo ends the override of o's Kind, Name and Key, and journals o's Author and
// Reason. With Redis it ends other instances' local ones too. With Local set it ends it
// on this instance alone, and leaves the store as it is. See also [ErrUnconfirmed].
func (b *Box) Undo(ctx context.Context, o Override) error {
	request := Override{
		Kind: o.Kind, Name: o.Name, Key: o.Key, Author: o.Author, Reason: o.Reason, Local: o.Local,
		Since: clock.Wall().UTC(), Instance: b.events.instance,
	}
	// A key that the rules no longer take is undone as it is listed.
	if key, err := b.overrideKey(request); err == nil {
		request.Key = b.spellingInForce(request, key)
	}
	all := &b.overrides
	all.changing.Lock()
	defer all.changing.Unlock()
	target, err := all.findTarget(ctx, request)
	if err != nil {
		return err
	}
	if err := b.checkUndo(request, target); err != nil {
		return err
	}

	all.noteUndoing(request)
	defer all.noteUndoing(Override{}) // if this undo fails, the override's later end is not its doing
	if request.Local && target.Stored != nil {
		all.setLocal(request.subject(), target.lift(request))
		return nil
	}
	if !request.Local {
		if err := all.undoInStore(ctx, request, target); err != nil {
			return err
		}
	}
	all.setLocal(request.subject(), nil)
	return nil
}

// An undoTarget is all that an undo would end.
type undoTarget struct {
	overrideView
	elsewhere []Override // the local overrides of other instances
	lastUndo  overrides.Undo
}

// lift returns the local entry that sets the stored override aside until it runs out.
func (t undoTarget) lift(request Override) *overrideEntry {
	request.Since = later(request.Since, t.Stored.Since) // or one from a faster clock would win
	request.Until = t.Stored.Until
	entry := entryOf(request)
	entry.Lifts = true
	return entry
}

// undo returns the record that ends the target on every instance. It outlasts all that it ends.
func (t undoTarget) undo(request Override) overrides.Undo {
	u := overrides.Undo{
		Since: t.lastUndo.Since, Until: t.lastUndo.Until,
		At: request.Since, Instance: request.Instance, Author: request.Author, Reason: request.Reason,
	}
	if t.Stored != nil {
		u.Since = t.Stored.Since
		u.Until = later(u.Until, t.Stored.Until)
	}
	if inForce := t.InForce(); inForce != nil {
		u.Until = later(u.Until, inForce.Until)
	}
	for _, other := range t.elsewhere {
		u.At = later(u.At, other.Since.Add(time.Nanosecond)) // its instance's clock may be ahead
		u.Until = later(u.Until, other.Until)
	}
	return u
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}

// prepareOverride validates o, and returns it in the form in which it is recorded.
func (b *Box) prepareOverride(o Override) (Override, error) {
	o.Since = clock.Wall().UTC()
	o.Until = cmp.Or(o.Until, o.Since.Add(defaultOverrideFor)).Round(0).UTC()
	o.Rate = o.Rate.withDefaults()
	o.NoRules, o.Elsewhere = false, false
	o.Instance = ""
	if o.Local {
		o.Instance = b.events.instance
	}
	if o.Kind == KindFault {
		o.Share = cmp.Or(o.Share, 1)
	}

	var v validator
	v.authorAndReason(o)
	if snap := b.snapshot.Load(); snap.knows(&v, o) {
		key, err := b.overrideKey(o)
		if err != nil {
			v.Addf(problem.Path{"key"}, "%v", err)
		}
		o.Key = b.spellingInForce(o, key)
		v.override(o)
		if o.Kind == KindLimit {
			v.overrideRate(snap.limits[o.Name], o.Rate)
		}
	}
	if lasts := o.Until.Sub(o.Since); lasts <= 0 || lasts > maxOverrideFor {
		v.Addf(nil, "an override must end in the future, and within a year")
	}
	return o, v.Err()
}

func (b *Box) checkUndo(request Override, target undoTarget) error {
	var v validator
	v.authorAndReason(request)
	endsStored := target.Stored != nil && !request.Local
	endsAny := endsStored || target.InForce() != nil || len(target.elsewhere) > 0
	if !endsAny && b.snapshot.Load().knows(&v, request) {
		message := fmt.Sprintf("%s %q has no override%s to undo", request.Kind, request.Name, request.forKey())
		v.List = append(v.List, problem.Problem{Message: message, Unknown: true})
	}
	return v.Err()
}

// overrideKey returns o's key as it is recorded: spelt as calls spell it, and as a fingerprint if it may be a secret.
func (b *Box) overrideKey(o Override) (string, error) {
	snap := b.snapshot.Load()
	switch {
	case o.Key == "":
		return "", nil
	case len(o.Key) > maxOverrideKey || !utf8.ValidString(o.Key):
		return "", fmt.Errorf("a key is text of at most %d bytes; give any other as its fingerprint", maxOverrideKey)
	case o.Kind == KindLimit && snap.limits[o.Name] != nil:
		limit := snap.limits[o.Name]
		return limit.OverrideKey(o.Key)
	case o.Kind == KindBreaker:
		return b.breakerOverrideKey(o.Name, snap.rules.Guards[o.Name].Breaker, o.Key)
	}
	return "", errors.New("only a limit and a breaker have keys")
}

// breakerOverrideKey takes the address of a replica, or a value of the label that the breaker is by.
func (b *Box) breakerOverrideKey(guard string, rule *Breaker, key string) (string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	pools := b.pools.of(guard)
	for _, p := range pools {
		if slices.ContainsFunc(p.replicas.Replicas(), func(r *pool.Replica) bool { return r.Address == key }) {
			return key, nil
		}
	}
	switch {
	case rule != nil && rule.By != "":
		return shownKey(rule.By, rule.ShowKeys, label.AsLabelled(rule.By, key)), nil
	case len(pools) > 0:
		return "", fmt.Errorf("guard %q has no replica with this address", guard)
	}
	return "", fmt.Errorf("guard %q has no keys, since it has no breaker with by", guard)
}

func (v *validator) authorAndReason(o Override) {
	const advice = "shorten the %s by %d of its %d characters: the author can have at most %d, and the reason %d"
	check := func(what, text string, most int) {
		if length := utf8.RuneCountInString(text); length > most {
			v.Addf(nil, advice, what, length-most, length, maxName, maxReason)
		}
	}
	check("author", o.Author, maxName)
	check("reason", o.Reason, maxReason)
}

// override checks that what o does suits its kind, whatever the rules are.
func (v *validator) override(o Override) {
	hasState, hasRate := o.State != "", o.Rate != Rate{}
	switch {
	case o.Kind == KindFault && !hasState && !hasRate:
		v.ratio(nil, "share", o.Share)
		v.duration(nil, "delay", &o.Delay)
	case o.Kind == KindFault || o.Share != 0 || o.Delay != 0:
		v.Addf(nil, "a drill takes a share and a delay, and no other override does")
	case o.Kind == KindLimit && !hasState:
		if err := o.Rate.check(); err != nil {
			v.Addf(problem.Path{"rate"}, "%v", err)
		}
	case o.Kind == KindBreaker && !hasRate && (o.State == Open || o.State == Closed):
	case o.Kind == KindSwitch && !hasRate && (o.State == On || o.State == Off):
	default:
		v.Addf(nil, "a breaker is held open or closed, a switch on or off, and a limit at a rate")
	}
}

// overrideRate checks that the limit can be held at the rate.
func (v *validator) overrideRate(limit *compiledLimit, rate Rate) {
	at := problem.Path{"rate"}
	switch {
	case rate.check() != nil: // reported by v.override
	case rate.Monthly && Algorithm(limit.Algorithm) != FixedWindow:
		v.Addf(at, "a month is counted in a fixed window, and this limit is a %s: write the rate for 30d",
			limit.Algorithm)
	case rate.N > 0 && limit.Holds(admission.Rate(rate)) < limit.Cost:
		v.Addf(at, "each call costs %d permits, so none would pass at this rate: raise it, or use 0/s for a ban",
			limit.Cost)
	}
}

// knows reports whether the rules have what o names, and tells v if not.
func (s *snapshot) knows(v *validator, o Override) bool {
	names := maps.Keys(s.guards)
	switch o.Kind {
	case KindBreaker, KindFault:
	case KindSwitch:
		names = maps.Keys(s.switches)
	case KindLimit:
		names = maps.Keys(s.limits)
	default:
		kind := problem.Clip(string(o.Kind), maxName)
		v.Addf(problem.Path{"kind"}, "%q is not breaker, switch or limit, nor fault", kind)
		return false
	}
	if !slices.Contains(slices.Collect(names), o.Name) {
		v.AddUnknown(nil, o.Kind.noun(), problem.Clip(o.Name, maxName), names)
		return false
	}
	return true
}

// covers reports whether the rules have anything for o to act on. The caller holds Box.mu.
func (all *overrideSet) covers(snap *snapshot, o Override) bool {
	switch o.Kind {
	case KindSwitch:
		return snap.switches[o.Name] != nil
	case KindLimit:
		return snap.limits[o.Name] != nil && (o.Key == "" || snap.rules.Limits[o.Name].By != "")
	}
	rule := snap.rules.Guards[o.Name].Breaker
	hasKeys := rule != nil && rule.By != "" || len(all.box.pools.of(o.Name)) > 0
	return snap.guards[o.Name] != nil && (o.Key == "" || hasKeys)
}

func compareSubjects(a, b subject) int {
	return cmp.Or(cmp.Compare(a.name, b.name), cmp.Compare(a.kind, b.kind), cmp.Compare(a.key, b.key))
}

func compareOverrides(a, b Override) int { return compareSubjects(a.subject(), b.subject()) }

func inOrder(all map[subject]Override) []Override {
	return slices.SortedFunc(maps.Values(all), compareOverrides)
}

// held says what o does, such as "held open".
func (o *Override) held() string {
	switch o.Kind {
	case KindLimit:
		return "held at " + o.Rate.String() + o.forKey()
	case KindFault:
		drill := "drill: " + units.FormatRatio(float64(o.Share)) + " of attempts"
		if o.Delay > 0 {
			return drill + " delayed " + units.FormatDuration(o.Delay)
		}
		return drill + " failed"
	}
	return "held " + string(o.State) + o.forKey()
}

func (o *Override) forKey() string {
	if o.Key == "" {
		return ""
	}
	return fmt.Sprintf(" for the key %q", o.Key)
}

// attribution says who set or undid an override, where and why, such as " by ann (bad deploy)".
func (o *Override) attribution() string {
	var text string
	if o.Author != "" {
		text += " by " + o.Author
	}
	if o.Local {
		text += onlyOn(o.Instance)
	}
	if o.Reason != "" {
		text += " (" + o.Reason + ")"
	}
	return text
}

func onlyOn(instance string) string { return " on " + instance + " only" }

// describe gives o as the cause of a breaker's or a switch's state.
func (o *Override) describe() string {
	if o.Author == "" {
		return o.held() + " by an override" + o.attribution()
	}
	return o.held() + " by an override set" + o.attribution()
}

// event says what became of o.
func (o *Override) event(what string) Event {
	cause := fmt.Sprintf("%s override (%s) %s", o.Kind, o.held(), what)
	return Event{Kind: KindOverride, Name: o.Name, Key: o.Key, Override: new(*o), Cause: cause}
}

func (o *Override) endEvent(how string) Event {
	e := o.event(how)
	e.Ended = true
	return e
}
