package admission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/registry"
	"github.com/fusebox/fusebox/internal/engine/usage"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// sendEvery and saveEvery are how long a change waits for its round: on Redis, and on disk.
	sendEvery, saveEvery = 100 * time.Millisecond, 400 * time.Millisecond
	// retryRoundAfter is the pause after a round that failed.
	retryRoundAfter = time.Second
	// writeBackWithin is how long the instances have to write back what they know after Redis has lost data.
	// Nothing is added meanwhile, since a higher tally that came later would cover it.
	writeBackWithin = 2 * time.Second
	// lastRoundWithin bounds the round at Close.
	lastRoundWithin = 3 * time.Second
)

// A Keeper takes what calls have changed to one store, in rounds that no call waits for: usage to
// its ledger and, if it is a state folder, the counts themselves. It runs only while there is work.
type Keeper struct {
	clock   *clock.Clock
	reports Reporter
	ledger  store.Ledger  // nil without a store
	archive store.Archive // nil unless it is a state folder
	every   time.Duration

	used, planned, lostData, interrupted, closed atomic.Bool
	failure                                      atomic.Pointer[error] // of the latest round

	accountsMu sync.Mutex
	accounts   registry.Reachable[account]

	mu        sync.Mutex // held for a round
	book      *usage.Book
	holdUntil int64
}

// A Reporter is told what a Keeper has to say. No method may block.
type Reporter interface {
	// QuotaReached is called once for each key, share and window.
	QuotaReached(Notice)
	// CountsFailing says that a state folder has begun to fail, or with nil that it works again.
	CountsFailing(err error)
	// CountsLost tells of a loss, or of damage that was repaired.
	CountsLost(what string)
}

// NewKeeper returns a keeper for a store's ledger. With none, it can only notify.
func NewKeeper(ledger store.Ledger, clock *clock.Clock, reports Reporter) *Keeper {
	k := &Keeper{clock: clock, reports: reports, ledger: ledger, every: sendEvery}
	k.archive, _ = ledger.(store.Archive)
	switch {
	case ledger == nil:
		k.book = usage.NewBook(new(usage.Memory), false)
	case k.archive == nil:
		k.book = usage.NewBook(ledger, true)
	default:
		k.book = usage.NewBook(ledger, false)
		k.every = saveEvery
	}
	return k
}

// HasFolder reports whether the keeper saves counts.
func (k *Keeper) HasFolder() bool { return k != nil && k.archive != nil }

// InUse reports whether the keeper, which may be nil, has stored anything for a limit.
func (k *Keeper) InUse() bool { return k != nil && k.ledger != nil && k.used.Load() }

// Err returns why the latest round failed, or nil.
func (k *Keeper) Err() error {
	if err := k.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// DataLost has the keeper write back the usage that it knows.
func (k *Keeper) DataLost() {
	if k.InUse() {
		k.lostData.Store(true)
		k.plan(0)
	}
}

// interrupt tells the keeper, which may be nil, that Redis has begun to fail.
func (k *Keeper) interrupt() {
	if k.InUse() {
		k.interrupted.Store(true)
		k.wake()
	}
}

// Close makes a last round. It comes before the store's.
func (k *Keeper) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	defer k.closed.Store(true)
	ctx, cancel := context.WithTimeout(context.Background(), lastRoundWithin)
	defer cancel()
	if _, err := k.round(ctx, false); err != nil {
		return fmt.Errorf("the latest counts or usage were not stored: %w", err)
	}
	return nil
}

func (k *Keeper) wake() { k.plan(k.every) }

func (k *Keeper) plan(after time.Duration) {
	if k.closed.Load() || k.planned.Swap(true) {
		return
	}
	time.AfterFunc(after, func() {
		k.mu.Lock()
		defer k.mu.Unlock()
		k.planned.Store(false)
		k.roundAndPlan(context.Background())
	})
}

// roundAndPlan needs the lock.
func (k *Keeper) roundAndPlan(ctx context.Context) {
	if k.closed.Load() {
		return
	}
	again, err := k.round(ctx, true)
	if err != nil {
		k.plan(retryRoundAfter)
	} else if again {
		k.wake()
	}
}

// round needs the lock. It reports whether there is need of another, even if nothing changes.
func (k *Keeper) round(ctx context.Context, mayHold bool) (again bool, err error) {
	k.accountsMu.Lock()
	accounts := slices.Collect(k.accounts.All())
	k.accountsMu.Unlock()

	var saveErr error
	if k.archive != nil {
		saveErr = k.saveCounts(ctx, accounts)
	}
	for _, a := range accounts {
		if k.archive == nil && a.tracked.Load() {
			a.drainTable()
		}
		a.drainCharges()
	}
	held, err := k.sendUsage(ctx, mayHold)
	if err == nil && !held {
		for _, a := range accounts {
			err = cmp.Or(err, a.checkCounts(ctx))
		}
		err = cmp.Or(err, k.book.Flush(ctx))
	}
	if ctx.Err() == nil {
		k.report(cmp.Or(saveErr, err))
	}
	// Another process that shares the folder may write at any time.
	watching := slices.ContainsFunc(accounts, (*account).saves)
	return held || watching, cmp.Or(saveErr, err)
}

func (k *Keeper) sendUsage(ctx context.Context, mayHold bool) (held bool, err error) {
	// A Redis that is back may have lost data, which takes the instances a moment to find out.
	if mayHold && k.interrupted.Swap(false) {
		if _, err := k.ledger.Tally(ctx, store.Sheet{}, ""); err != nil {
			k.interrupted.Store(true)
			return false, err
		}
		k.holdUntil = k.clock.Now() + int64(writeBackWithin)
	}
	if k.lostData.Swap(false) {
		if err := k.book.WriteBack(ctx); err != nil {
			k.lostData.Store(true)
			return false, err
		}
		k.holdUntil = k.clock.Now() + int64(writeBackWithin)
	}
	if mayHold && k.clock.Now() < k.holdUntil {
		return true, nil
	}
	err = k.book.Flush(ctx)
	if errors.Is(err, store.ErrUsageLost) { // Redis came back so soon that nothing else has noticed
		k.lostData.Store(true)
		return k.sendUsage(ctx, mayHold)
	}
	return false, err
}

// report tells of a state folder's troubles. Redis's are told by the store.
func (k *Keeper) report(err error) {
	changed := (k.Err() == nil) != (err == nil)
	k.failure.Store(&err)
	if k.archive == nil {
		return
	}
	for _, what := range k.archive.Repaired() {
		k.reports.CountsLost(what)
	}
	if changed {
		k.reports.CountsFailing(err)
	}
}

// restore loads an account's saved counts. If it cannot, the rounds go on trying.
func (k *Keeper) restore(a *account, savedAs string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a.savedAs = savedAs
	a.version = 0
	if k.closed.Load() {
		return
	}
	err := k.archive.ViewCounts(context.Background(), func(counts store.Counts) {
		a.version = 0
		a.readCounts(counts)
	})
	if err != nil {
		a.version = 0
	}
	a.unread = err != nil
	a.table().Undrain(a.drainTable()) // which puts the restored counts in force
	k.report(cmp.Or(err, k.Err()))
	k.wake()
}

// saveCounts takes in what other processes have saved, and saves what has changed here on top of it.
func (k *Keeper) saveCounts(ctx context.Context, accounts []*account) error {
	var saving []*account
	due := false
	for _, a := range accounts {
		if a.saves() {
			saving = append(saving, a)
			due = due || a.unread || a.table().Changed()
		}
	}
	if len(saving) == 0 || !due && !k.archive.NeedsUpdate(ctx) {
		return nil
	}
	writes := make([]pendingWrite, len(saving))
	err := k.archive.UpdateCounts(ctx, func(counts store.Counts) {
		for i, a := range saving {
			a.readCounts(counts)
			w := &writes[i]
			w.counts = a.drainTable()
			if len(w.counts) > 0 {
				w.version = counts.Write(a.savedAs, w.counts)
			}
		}
	})
	for i, a := range saving {
		if err != nil {
			// Usage still has to leave the table's list, which is bounded.
			a.table().Undrain(writes[i].counts)
			a.table().Undrain(a.drainTable())
		} else {
			a.version = max(a.version, writes[i].version)
		}
	}
	return err
}

// catchUp returns once the ledger has all that this instance has recorded for a sheet.
func (k *Keeper) catchUp(ctx context.Context, sheet store.Sheet) error {
	for {
		k.mu.Lock()
		k.roundAndPlan(ctx)
		behind := k.book.Behind(sheet)
		hold := time.Duration(k.holdUntil - k.clock.Now())
		k.mu.Unlock()
		switch {
		case hold > 0:
			if err := clock.Sleep(ctx, hold); err != nil {
				return err
			}
		case behind:
			return cmp.Or(ctx.Err(), k.Err(), errors.New("the latest usage has not been stored"))
		default:
			return nil
		}
	}
}
