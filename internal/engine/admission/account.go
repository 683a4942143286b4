package admission

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/engine/schedule"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// An account is one limit's dealings with one [Keeper]. It lasts through reloads.
type account struct {
	keeper  *Keeper
	limit   atomic.Pointer[Limit] // the latest that was compiled with this keeper
	tracked atomic.Bool           // the table lists its changes for this account
	charges chargeList

	// The keeper's lock guards the rest.
	savedAs string // the name of its counts in the state folder, if it has any there
	version uint64 // of the saved counts that the table has
	unread  bool   // they could not be read
	// unchecked are the keys that may have reached a share, and whose count has to be read to tell.
	unchecked map[limit.Key]charge
}

type pendingWrite struct {
	counts  []limit.Count
	version uint64
}

// allRates returns every rate in the rule.
func (r *Rule) allRates() []Rate {
	all := []Rate{r.Rate}
	for _, listed := range []map[string]Rate{r.Tiers, r.Overrides} {
		for _, rate := range listed {
			all = append(all, rate)
		}
	}
	return all
}

// Long reports whether any of the rule's rates has a [limit.LongPeriod] or more.
func (r *Rule) Long() bool {
	return slices.ContainsFunc(r.allRates(), func(rate Rate) bool { return !rate.Unlimited && rate.Per >= limit.LongPeriod })
}

// openAccount joins a limit that is being compiled to its keeper, and loads its counts if they were saved.
func (l *Limit) openAccount() {
	k := l.Keeper
	calendar, metered := l.Calendar()
	metered = metered && k != nil && (k.ledger != nil || len(l.NotifyAt) > 0)
	saved := k.HasFolder() && l.Fleet == nil && l.Long()
	if metered {
		l.calendar = &calendar
	}
	if metered || saved {
		l.account = l.accountWith(k)
	}
	l.tracked = l.account != nil && l.Fleet == nil
	if l.tracking != nil {
		l.tracking.handOver(l)
	}
	if l.account != nil {
		l.account.limit.Store(l)
	}
	if l.account != nil && l.Fleet != nil {
		l.Fleet.keeper.Store(k)
	}
	if !l.tracked {
		return
	}
	l.tracking = l.account
	l.table.Track(&limit.Tracker{Identify: l.identify, Wake: k.wake})
	l.account.tracked.Store(true)
	if name := l.savedName(); saved && name != l.account.savedAs { // only Compile changes that
		k.restore(l.account, name)
	}
}

// savedName keeps a dry run's counts apart from those that another process in the folder enforces.
func (l *Limit) savedName() string {
	if l.DryRun {
		return "dry run\x00" + l.Name
	}
	return l.Name
}

func (s *State) accountWith(k *Keeper) *account {
	if s.accounts[k] == nil {
		a := &account{keeper: k}
		put(&s.accounts, k, a)
		k.accountsMu.Lock()
		defer k.accountsMu.Unlock()
		k.accounts.Add(a)
		k.used.Store(true)
	}
	return s.accounts[k]
}

// handOver stores the table's changes under the rule that made them, if the next one would not.
// Counts that were saved stay so, for the day that a long period returns.
func (a *account) handOver(next *Limit) {
	k, last := a.keeper, a.limit.Load()
	goesOn := next.tracked && next.account == a
	if goesOn && next.By == last.By && next.DryRun == last.DryRun && (next.calendar == nil) == (last.calendar == nil) {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.roundAndPlan(context.Background())
	if goesOn {
		return
	}
	next.tracking = nil
	next.table.Track(nil)
	a.drainTable()
	a.tracked.Store(false)
	a.savedAs = ""
}

// identify returns the id of a key's saved count.
func (l *Limit) identify(key string) fingerprint.Sum {
	if l.byIP {
		key = l.PublicKey(key)
	}
	return fingerprint.Of(key)
}

func (a *account) table() *limit.Table { return a.limit.Load().table }

func (a *account) saves() bool { return a.savedAs != "" }

// readCounts restores the counts that were saved since the account last read or wrote any.
func (a *account) readCounts(counts store.Counts) {
	table, now := a.table(), a.keeper.clock.Now()
	restorer := table.Restorer(schedule.Zone)
	unreadable := 0
	version := counts.Read(a.savedAs, a.version, func(id fingerprint.Sum, state []byte) {
		if restorer.Restore(id, state, now) != nil {
			unreadable++
		}
	})
	if version < a.version {
		table.MarkAll()
	}
	a.version = version
	a.unread = false
	if unreadable > 0 {
		a.reportLoss("%d saved counts cannot be read, so those keys start afresh", int64(unreadable))
	}
}

func (a *account) reportLoss(format string, n int64) {
	a.keeper.reports.CountsLost(fmt.Sprintf("limit %q: "+format, a.limit.Load().Name, n))
}

// drainTable records the usage in the table's changes, and returns the counts to save.
func (a *account) drainTable() []limit.Count {
	d := a.table().Drain(a.keeper.clock.Now())
	if d.Unnoted > 0 {
		a.reportLoss("%d changes were not stored, because they came faster than the store took them", d.Unnoted)
	}
	if l := a.limit.Load(); l.calendar != nil {
		a.recordCharges(l, d.Charges)
	}
	return d.Counts
}
