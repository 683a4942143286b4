package fusebox

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/recorder"
	"github.com/fusebox/fusebox/internal/engine/stats"
	"github.com/fusebox/fusebox/internal/engine/switches"
	"github.com/fusebox/fusebox/internal/engine/unknown"
	"github.com/fusebox/fusebox/internal/store"
)

// Options adjust a [Box]. A nil *Options means the defaults.
type Options struct {
	// Store keeps overrides, the journal and usage. On Redis it counts fleet limits, and on disk it keeps
	// the counts of every limit whose period is 15 minutes or more. The Box closes it.
	// Without one, no usage is kept, and the rest lives in memory.
	Store Store
	// LocalStore is a state folder beside a Store on Redis. It keeps the
	// counts and the usage of limits with [ScopeInstance]. The Box closes it.
	LocalStore Store
	// Logger gets every event and a few warnings. It is [slog.Default] by default.
	Logger *slog.Logger
	// Classify is given each error of a guarded function, and returns it as it is
	// or marked, as by [Benign]. The marks judge the call; the caller gets the original,
	// wrapped if it was marked [Unsent] so that no outer guard takes it for that.
	Classify func(error) error
	// OnEvent is given every event, in order, on a goroutine of its own. It may
	// use the Box. If it falls 50,000 events behind, the oldest are dropped.
	OnEvent func(Event)
	// OnAttempt is called, with the call's context, for each attempt that ends
	// or is rejected. The call waits for it, so it must be quick.
	OnAttempt func(context.Context, Attempt)
	// OnFallback is called for each fallback that [GetOr] or a [LastGood] serves,
	// or that is given to [Guard.ReportFallback]. It must be quick too.
	OnFallback func(ctx context.Context, guard string, cause error)
	// Instance names this Box in events and in the fleet, where it must be
	// unique. It is the host's name and a random suffix by default.
	Instance string
}

// A Store comes from redisstore.Open or diskstore.Open, and serves one [Box].
// Close it yourself only if you do not give it to [New].
type Store interface{ store.Handle }

// A Box puts [Rules] in force, and holds all their state. It is safe for concurrent use.
type Box struct {
	// Every call reads these.
	clock      clock.Clock
	snapshot   atomic.Pointer[snapshot]
	due        atomic.Int64 // when an override runs out or a schedule turns
	classify   func(error) error
	onAttempt  func(context.Context, Attempt)
	onFallback func(context.Context, string, error)
	permits    sync.Pool // of *permitState

	log       *slog.Logger
	life      context.Context // ends at Close
	close     func() error    // runs shutDown once
	timer     *time.Timer     // fires at due, and while a switch follows load
	store     storeHost
	keepers   keepers
	alone     bool // it is behind a guard or a limiter that stands alone
	events    eventLog
	incidents *recorder.Recorder
	probes    probes
	unknown   unknown.Names[Kind]
	requests  stats.Counters // of CountRequest
	cpuTurn   sync.Mutex     // held by the bulkhead whose inbound calls are using the CPU, when that is short

	// mu guards the rest, and the positions of switches. A call takes it only if it finds that due has passed.
	mu          sync.Mutex
	rulesStatus RulesStatus
	states      states
	overrides   overrideSet
	pools       pools
	upstreams   upstreams
	switches    switchUpdater
	webhook     WebhookStatus
	tokens      TokensStatus
	jwks        []JWKSStatus
}

// New returns a Box with r in force. It reports every problem in r at once,
// and then closes the store.
func New(r Rules, opts *Options) (*Box, error) { return newBox(r, *cmp.Or(opts, new(Options)), false) }

func newBox(r Rules, o Options, alone bool) (*Box, error) {
	err := r.usable()
	if err == nil {
		err = checkLocalStore(o)
	}
	if err != nil {
		for _, s := range []Store{o.Store, o.LocalStore} {
			if s != nil {
				_ = s.Close() // err is the one that matters
			}
		}
		return nil, err
	}
	life, stop := context.WithCancel(context.Background())
	b := &Box{
		clock:      clock.New(),
		classify:   o.Classify,
		onAttempt:  o.OnAttempt,
		onFallback: o.OnFallback,
		log:        cmp.Or(o.Logger, slog.Default()),
		life:       life,
		alone:      alone,
		pools:      pools{},
	}
	b.close = sync.OnceValue(func() error { return b.shutDown(stop) })
	b.timer = time.AfterFunc(time.Hour, b.tick)
	b.timer.Stop() // until something is due
	b.snapshot.Store(new(snapshot))
	b.store.open(b, o.Store)
	b.keepers.open(b, o.LocalStore)
	instance, host := nameInstance(o.Instance)
	b.events.open(life, instance, b.log, o.OnEvent, b.store.backend)
	b.incidents = b.newRecorder(host)
	if !alone {
		b.events.subscribe(b.noteAction)
	}
	b.probes.box = b
	b.overrides.box = b
	b.switches.box = b

	b.mu.Lock()
	b.install(r.withDefaults(), "")
	b.mu.Unlock()
	if b.store.backend != nil {
		b.store.backend.Start(&b.store)
		b.incidents.Resume(b.store.fleet != nil)
	}
	b.switches.started.Store(true)
	return b, nil
}

// newAlone returns the Box behind a guard or a limiter that stands alone.
// It needs no Close, having no store and no switches.
func newAlone(r Rules, opts *Options) (*Box, error) {
	if opts != nil && opts.Store != nil {
		return nil, errors.New("fusebox: a store needs a Box: use New")
	}
	return newBox(r, *cmp.Or(opts, new(Options)), true)
}

// nameInstance makes a name from the host's unless one is given. It returns the host's only if it has used it.
func nameInstance(given string) (instance, host string) {
	if given != "" {
		return given, ""
	}
	host, _ = os.Hostname() // the suffix is enough without it
	host = cmp.Or(host, "instance")
	return fmt.Sprintf("%s-%s", host, strings.ToLower(rand.Text()[:6])), host
}

// Close stops the Box's background work, stores its latest counts, waits briefly for
// its last events to be delivered, and closes its store. Handles keep working, in this process
// alone, but switches no longer follow load.
func (b *Box) Close() error { return b.close() }

func (b *Box) shutDown(endLife context.CancelFunc) error {
	// Under the lock, so that nothing sets the timer again after it has stopped.
	b.mu.Lock()
	endLife()
	b.timer.Stop()
	b.mu.Unlock()
	err := b.keepers.close()
	b.events.flush()
	b.incidents.Close()
	return errors.Join(err, b.store.close())
}

// Guard returns the named guard. A name with no rule lets everything through,
// logs one warning and shows in the status, and takes up a rule that a reload brings.
func (b *Box) Guard(name string) Guard {
	if r := b.snapshot.Load().guards[name]; r != nil {
		return Guard{handle: handle[compiledGuard]{b, r.ref}}
	}
	return Guard{handle: unknownHandle(b, newRef(name, guardsOf))}
}

// Limiter returns the named limit's limiter. A name with no rule is treated as by [Box.Guard].
func (b *Box) Limiter(name string) Limiter {
	if r := b.snapshot.Load().limits[name]; r != nil {
		return Limiter{handle[compiledLimit]{b, r.ref}}
	}
	return Limiter{unknownHandle(b, newRef(name, limitsOf))}
}

// Switch returns the named switch. A name with no rule is on, and is treated as by [Box.Guard].
func (b *Box) Switch(name string) Switch {
	if r := b.snapshot.Load().switches[name]; r != nil {
		return Switch{handle[compiledSwitch]{b, r.ref}}
	}
	return Switch{unknownHandle(b, newRef(name, switchesOf))}
}

// logPanic is deferred around the user's code on the Box's own goroutines, where a panic would end the process.
func logPanic(log *slog.Logger, what string) {
	if p := recover(); p != nil {
		log.Error("fusebox: "+what+" panicked", "panic", p)
	}
}

// wallEvery is how soon a schedule notices that the wall clock was stepped.
const wallEvery = 10 * time.Second

// now returns the Box's time. If an override has run out or a schedule has turned
// by then, it deals with that first, so no call depends on a punctual timer.
func (b *Box) now() int64 {
	now := b.clock.Now()
	if now >= b.due.Load() {
		b.tick()
	}
	return now
}

// tick does what time alone brings about. Its timer is set only while something is planned or watched.
func (b *Box) tick() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.switches.cpu != nil {
		b.switches.cpu.Sample(b.clock.Now())
	}
	b.overrides.settle()
	b.switches.update(b.snapshot.Load())
	b.planTick()
}

// planTick works out when something next falls due, and sets the timer. The caller holds b.mu.
func (b *Box) planTick() {
	m := b.clock.Moment()
	due := m.FromWall(b.overrides.table.NextEnd())
	for state := range b.states.usedSwitches.All() {
		due = min(due, m.FromWall(state.plan.NextFlip()))
	}
	b.due.Store(due)

	// The timer also has work that no call needs to wait for.
	next := min(due, b.states.prune(m.Now))
	if b.snapshot.Load().watchesLoad {
		next = min(next, m.Now+int64(switches.LoadEvery))
	} else if due != clock.Never {
		next = min(next, m.Now+int64(wallEvery))
	}
	if next != clock.Never && b.life.Err() == nil {
		b.timer.Reset(time.Duration(next - m.Now))
	}
}
