package fusebox

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/engine/chain"
	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/deadline"
	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
)

// A Bulkhead bounds the calls that run at once. Waiting calls go in order of
// [Priority], and a full queue gives up its lowest.
type Bulkhead struct {
	// Max is required: a number of calls, or [Auto].
	Max Capacity `json:"max"`
	// Queue and MaxWait bound how many calls wait, and for how long. With a
	// number for Max and neither set, no call waits. [Auto], By and a [WaitingRoom] choose both.
	Queue   *int           `json:"queue,omitempty"`
	MaxWait *time.Duration `json:"max_wait,omitempty"`
	// By names a label. Within a priority, its values share the slots max-min
	// fairly. Calls without the label count as one more value.
	By string `json:"by,omitempty"`
	// ShowKeys declares that the values of By are not secrets, as [Limit.ShowKeys] does.
	ShowKeys bool `json:"show_keys,omitempty"`
	// MaxPerKey bounds the calls at once for one value of By. A call over it gets
	// [ErrLimited]: at once, or after MaxWait if that is set.
	MaxPerKey int `json:"max_per_key,omitempty"`
	// PerKeyScope says whose calls MaxPerKey counts, [ScopeInstance] by default.
	PerKeyScope Scope `json:"per_key_scope,omitempty"`
}

// A Capacity is a number of calls at once.
type Capacity int

// Auto makes a [Bulkhead] find the dependency's capacity from its latency. It has no limit until a test has
// shown that one helps, and until then it rejects no call, whatever Queue and MaxWait say.
const Auto Capacity = -1

func (b Bulkhead) withDefaults() Bulkhead {
	b.Queue, b.MaxWait = copyOf(b.Queue), copyOf(b.MaxWait)
	if b.MaxPerKey > 0 {
		b.PerKeyScope = cmp.Or(b.PerKeyScope, ScopeInstance)
	}
	return b
}

func (v *validator) bulkhead(at problem.Path, b *Bulkhead) {
	if b.Max == 0 {
		v.Addf(at.To("max"), "is required: a number of calls at once, or auto")
	} else if b.Max != Auto {
		v.count(at, "max", int64(b.Max), maxWhole)
	}
	if b.Queue != nil {
		v.count(at, "queue", int64(*b.Queue), maxWhole)
	}
	v.duration(at, "max_wait", b.MaxWait)
	v.label(at.To("by"), b.By)
	v.showKeys(at, b.ShowKeys, b.By)
	v.count(at, "max_per_key", int64(b.MaxPerKey), maxWhole)
	oneOf(v, at, "per_key_scope", b.PerKeyScope, ScopeInstance, ScopeFleet)
	if b.MaxPerKey > 0 && b.By == "" {
		v.Addf(at.To("max_per_key"), "needs by, the label whose values are the keys")
	}
	if b.PerKeyScope != "" && b.MaxPerKey == 0 {
		v.Addf(at.To("per_key_scope"), "says where max_per_key counts: set that, or remove this")
	}
}

// listedBulkheadKeys is how many keys a status lists as most shed, and as most limited.
const listedBulkheadKeys = 10

// guardBulkhead is the bulkhead of a compiled guard.
type guardBulkhead struct {
	bulkhead    *bulkhead.Bulkhead
	bulkheadBy  string
	perKeyScope Scope         // empty without max_per_key
	nesting     *nestingWatch // nil unless the limit is automatic
}

func (c *compiler) addBulkhead(r *compiledGuard) {
	rule := r.policy.Bulkhead
	config := bulkhead.Config{
		Max: max(int(rule.Max), 0), Auto: rule.Max == Auto, Fair: rule.By != "", Visits: r.policy.WaitingRoom != nil,
		Behind: len(r.policy.InheritFrom) > 0,
		Queue:  rule.Queue, MaxWait: rule.MaxWait, Timeout: r.policy.Timeout, OnChange: c.box.bulkheadChanged(r.ref.name),
	}
	r.bulkhead = c.box.states.bulkheads.Get(r.ref.name, c.now, func() *bulkhead.Bulkhead {
		return bulkhead.New(config, c.box.clock.Now)
	})
	r.bulkhead.Configure(config)
	r.bulkheadBy = rule.By
	r.needLabel(rule.By)
	if config.Auto {
		r.nesting = new(nestingWatch)
	}
	if rule.MaxPerKey > 0 {
		c.addCaps(r, rule)
	}
}

// bulkheadChanged returns the function that journals the states of the guard's automatic limit.
func (b *Box) bulkheadChanged(guard string) func(from, to bulkhead.State, evidence string) {
	return func(from, to bulkhead.State, evidence string) {
		b.events.emit(Event{Kind: KindBulkhead, Name: guard, From: State(from), To: State(to), Cause: evidence}, true)
	}
}

func (c *compiler) addCaps(r *compiledGuard, rule *Bulkhead) {
	lessor, hasRedis := c.box.store.backend.(store.Lessor)
	before := c.previous.rules.Guards[r.ref.name].Bulkhead
	warned := before != nil && before.PerKeyScope == ScopeFleet

	var leases func() store.Leases
	r.perKeyScope = ScopeInstance
	switch {
	case rule.PerKeyScope != ScopeFleet:
	case hasRedis:
		r.perKeyScope = ScopeFleet
		leases = func() store.Leases { return lessor.Leases(r.ref.name) }
	case !warned:
		c.box.log.Warn("fusebox: without Redis, max_per_key counts only this instance's calls", "guard", r.ref.name)
	}
	r.bulkhead.Caps.Configure(bulkhead.Config{Max: rule.MaxPerKey, Queue: rule.Queue, MaxWait: rule.MaxWait}, leases)
	if r.limitedBy[ruleMaxPerKey] == nil {
		r.limitedBy[ruleMaxPerKey] = &r.bulkhead.Caps.Rejected
	}
}

func (r *compiledGuard) auto() bool { return r.policy.Bulkhead != nil && r.policy.Bulkhead.Max == Auto }

func (r *compiledGuard) shedding(now int64) bool {
	keepsWaiting := r.entrance != nil && r.entrance.Room.Snapshot(now).Waiting > 0
	return keepsWaiting || r.bulkhead != nil && r.bulkhead.Snapshot(now).Shedding
}

func (r *compiledGuard) describeBulkhead(s *GuardStatus, now int64) {
	if r.bulkhead == nil {
		return
	}
	b := r.bulkhead.Snapshot(now)
	s.Bulkhead = BulkheadStatus{
		Max: b.Max, Auto: b.Auto, InUse: b.InUse, Queued: b.Queued + r.bulkhead.Caps.Waiting(), Shedding: b.Shedding,
		By: r.bulkheadBy, Keys: b.Keys, MaxPerKey: r.policy.Bulkhead.MaxPerKey, PerKeyScope: r.perKeyScope,
		State: State(b.State), Evidence: b.Evidence,
	}
	if r.bulkheadBy != "" {
		s.MostShed = listKeys(&r.bulkhead.MostShed, now)
		s.MostLimited = listKeys(&r.bulkhead.Caps.MostRejected, now)
	}
}

func listKeys(top *limit.Top, now int64) (keys []KeyCount) {
	for _, key := range top.List(listedBulkheadKeys, now) {
		keys = append(keys, KeyCount{key.Name, key.Count})
	}
	return keys
}

// countKey notes a rejection of the key's call, under its fingerprint if it may be a secret.
func (r *compiledGuard) countKey(top *limit.Top, key string, now int64) {
	if r.bulkheadBy == "" {
		return
	}
	top.Add(limit.Key(fingerprint.Of(key)), now, func() string {
		return shownValue(r.bulkheadBy, r.policy.Bulkhead.ShowKeys, key)
	})
}

// retryFull is the RetryAfter of a full bulkhead, which cannot know better.
const retryFull = time.Second

// ruleMaxPerKey is the Rule of a call that was over its key's cap.
const ruleMaxPerKey = "max_per_key"

// slotHold is an attempt's bulkhead slot.
type slotHold struct {
	slot       bulkhead.Slot
	hasSlot    bool
	slotPaused bool           // the bulkhead has been told that the call is waiting for its client
	place      bulkhead.Place // under max_per_key
	mayNest    bool           // the guard's [nestingWatch] wants it to lend its slot
	shared     *outerAttempt  // what it offers to inner calls
	lender     *outerAttempt  // whose slot it uses
}

func (c *call) bulkheadKey() string {
	if c.rules.bulkheadBy == "" { // saves a call, since Get is too large to inline
		return ""
	}
	return c.labels.Get(c.rules.bulkheadBy)
}

func priorityOf(ctx context.Context) int { return int(PriorityOf(ctx)) }

// passBulkhead takes a place under max_per_key, if there is such a cap, and then a slot.
func (a *attempt) passBulkhead(c *call) bool {
	r := c.rules
	key, arrived := c.bulkheadKey(), a.began
	if c.inbound && r.auto() {
		r.bulkhead.WatchScheduler(arrived, &c.box.cpuTurn)
	}
	if r.nesting != nil {
		a.mayNest = r.nesting.mayNest(c, arrived)
	}
	if r.perKeyScope != "" {
		if !a.tryPlace(c, key) && !a.awaitPlace(c, key, arrived) {
			return false
		}
		if a.lender != nil { // it has its outer call's place, and so its slot
			return true
		}
	}
	return a.trySlot(c, key) || a.awaitSlot(c, key, arrived)
}

func (a *attempt) trySlot(c *call, key string) bool {
	a.slot, a.hasSlot = c.rules.bulkhead.TryEnter(c.ctx, a.began, key, priorityOf)
	if !a.hasSlot && c.rules.nesting != nil && !a.hedge && c.outer() != nil {
		a.slot, a.hasSlot = c.rules.bulkhead.TryEnterInner(a.began)
	}
	if !a.hasSlot && c.source != nil && c.rules.auto() && !a.hedge {
		a.slot, a.hasSlot = c.rules.bulkhead.TryProbe(a.began, c.source.Path)
	}
	return a.hasSlot
}

func (a *attempt) tryPlace(c *call, key string) (ok bool) {
	a.place, ok = c.rules.bulkhead.Caps.TryEnter(c.ctx, a.began, key)
	if ok && c.rules.perKeyScope == ScopeFleet { // the round trip is no part of the latency
		a.began = c.box.clock.Now()
	}
	return ok
}

// waitEnds returns when a call must stop waiting at the bulkhead. All its waits there share one max_wait.
func (c *call) waitEnds(arrived int64) int64 {
	if wait := c.rules.policy.Bulkhead.MaxWait; wait != nil && *wait > 0 {
		return min(c.until, arrived+int64(*wait))
	}
	return c.until
}

// awaitSlot borrows the outer call's slot, if this is an inner call, and otherwise queues for one.
func (a *attempt) awaitSlot(c *call, key string, arrived int64) bool {
	r := c.rules
	if a.hedge {
		return a.reject(stats.Full, r.reject(ErrFull, "bulkhead", retryFull))
	}
	until := c.waitEnds(arrived)
	took, err := a.borrow(c, c.outer(), until, func() bool { return a.trySlot(c, key) })
	if !took && err == nil {
		if a.began == arrived { // this is its first wait, which the queue bounds by itself
			until = c.until
		}
		err = waitUntil(c, until, func(ctx context.Context) (err error) {
			a.slot, a.began, err = r.bulkhead.Enter(ctx, a.began, key, priorityOf)
			return err
		})
		a.hasSlot = err == nil
	}
	if err == nil {
		return true
	}
	if callerLeft(c.ctx) {
		return a.interrupt(c)
	}
	rejection := r.reject(ErrFull, "bulkhead", retryFull)
	rejection.detail = c.outOfTime(err, until)
	r.countKey(&r.bulkhead.MostShed, key, a.began)
	chain.Of(c.ctx).NoteShed()
	return a.reject(stats.Full, rejection)
}

// awaitPlace borrows the place and the slot of an outer call with the same key, and otherwise queues for a place.
func (a *attempt) awaitPlace(c *call, key string, arrived int64) bool {
	r := c.rules
	if a.hedge {
		return a.reject(stats.Limited, r.reject(ErrLimited, ruleMaxPerKey, retryFull))
	}
	outer := c.outer()
	// An outer call from before this cap has no key to compare. Its inner call must not
	// queue either, since the calls that hold the places may be waiting for its slot.
	if outer != nil && outer.by == r.bulkheadBy && outer.key != key {
		outer = nil
	}
	until := c.waitEnds(arrived)
	took, err := a.borrow(c, outer, until, func() bool { return a.tryPlace(c, key) })
	if !took && err == nil {
		until = c.until // the cap counts max_wait by itself
		err = waitUntil(c, until, func(ctx context.Context) (err error) {
			a.place, err = r.bulkhead.Caps.Await(ctx, a.began, key, priorityOf)
			return err
		})
		a.began = c.box.clock.Now()
	}
	if err == nil {
		return true
	}
	if callerLeft(c.ctx) {
		return a.interrupt(c)
	}
	rejection := r.reject(ErrLimited, ruleMaxPerKey, retryFull)
	rejection.detail = c.outOfTime(err, until)
	r.countKey(&r.bulkhead.Caps.MostRejected, key, a.began)
	return a.reject(stats.Limited, rejection)
}

// outOfTime returns err if the call's own deadline ended a wait, and nil if the bulkhead's rules did.
func (c *call) outOfTime(err error, until int64) error {
	rejected := errors.Is(err, bulkhead.ErrFull) || errors.Is(err, bulkhead.ErrCapped)
	pastMaxWait := until < c.until && c.ctx.Err() == nil
	if rejected || pastMaxWait {
		return nil
	}
	return err
}

// waitUntil calls wait with the call's context, cut short at the given time.
func waitUntil(c *call, until int64, wait func(context.Context) error) error {
	if until == clock.Never {
		return wait(c.ctx)
	}
	within := deadline.New(c.ctx, &c.box.clock, until, false)
	defer within.End(0)
	return wait(within)
}

// overloadAbsorbed reports whether the attempt got a "too busy" that an automatic bulkhead is dealing with.
// A breaker that counted it would open, and reject the calls that fit as well. One key or replica may be the
// only one that is busy, so their breakers are spared only once a lower limit has been shown to help.
// A trial always counts.
func (a *attempt) overloadAbsorbed(c *call, now int64) bool {
	if !a.hasSlot || a.tickets[own].trial || a.tickets[ofReplica].trial || !errors.Is(a.marked, errOverloaded) {
		return false
	}
	absorbs, proven := c.rules.bulkhead.Absorbs(now)
	return absorbs && (proven || a.key == nil && a.replica == nil)
}

// pauseSlot tells the bulkhead that the call is no load on the dependency, until resumeSlot.
func (a *attempt) pauseSlot(c *call) {
	if a.hasSlot {
		a.slotPaused = true
		c.rules.bulkhead.Pause(a.slot)
	}
}

func (a *attempt) resumeSlot(c *call) {
	if a.slotPaused {
		a.slotPaused = false
		c.rules.bulkhead.Resume(a.slot)
	}
}

// releaseSlot frees the bulkhead slot: now, or once a detached function or an inner call is done with it.
func (a *attempt) releaseSlot(c *call, err error, now int64, latency time.Duration) {
	if !a.hasSlot && a.lender == nil {
		a.place.Leave()
		a.place = bulkhead.Place{}
		return
	}
	a.resumeSlot(c)
	if r := c.rules; r.bulkheadBy != "" && !r.timed && latency >= 0 { // how long calls may wait follows the latency
		now = c.box.clock.Now()
		latency = time.Duration(now-a.began) - a.paused
	}
	succeeded := a.outcome == stats.Succeeded && err == nil && latency >= 0
	onlySlot := a.shared == nil && a.lender == nil && !a.place.Held()
	if succeeded && onlySlot { // the usual case
		a.hasSlot = false
		c.rules.bulkhead.Leave(a.slot, now, latency, bulkhead.Succeeded)
		return
	}
	held := heldSlot{bulkhead: c.rules.bulkhead, slot: a.slot, lender: a.lender, shared: a.shared}
	a.hasSlot = false
	a.lender = nil
	if isStream := a.longLived() && a.running; !isStream { // a stream counts against max_per_key until it is done
		held.place = a.place
		a.place = bulkhead.Place{}
	}
	held.release(err, &c.box.clock, now, latency, a.bulkheadOutcome(c, latency))
}

// A heldSlot is a bulkhead slot that may still be in use when its attempt ends.
type heldSlot struct {
	bulkhead       *bulkhead.Bulkhead
	slot           bulkhead.Slot
	place          bulkhead.Place
	lender, shared *outerAttempt
}

// release frees the slot once no inner call is using it and, if err says that the function was detached, that has
// returned.
func (h heldSlot) release(err error, c *clock.Clock, now int64, latency time.Duration, outcome bulkhead.Outcome) {
	detached, running := errors.AsType[*detachedError](err)
	if !running && (h.shared == nil || h.shared.tryClose()) {
		h.leave(now, latency, outcome)
		return
	}
	go func() {
		if running {
			<-detached.ended
		}
		if h.shared != nil {
			h.shared.close()
		}
		later := c.Now()
		h.leave(later, latency+time.Duration(later-now), outcome)
	}()
}

func (h heldSlot) leave(now int64, latency time.Duration, outcome bulkhead.Outcome) {
	if h.lender != nil {
		h.lender.giveBack()
	} else {
		h.bulkhead.Leave(h.slot, now, latency, outcome)
	}
	h.place.Leave()
}

// bulkheadOutcome says what the attempt's latency, which may be unmeasured, shows about the dependency.
func (a *attempt) bulkheadOutcome(c *call, latency time.Duration) bulkhead.Outcome {
	if latency < 0 {
		return bulkhead.Unknown
	}
	responded := a.outcome == stats.Failed || a.outcome == stats.Neutral || a.outcome == stats.Succeeded
	if responded && errors.Is(a.marked, errOverloaded) && !a.shedByRank(c) {
		return bulkhead.Overloaded
	}
	switch a.outcome {
	case stats.Succeeded:
		return bulkhead.Succeeded
	case stats.Failed:
		return bulkhead.Failed
	case stats.TimedOut:
		return bulkhead.TimedOut
	case stats.Cancelled:
		return bulkhead.Abandoned
	default:
		return bulkhead.Unknown
	}
}
