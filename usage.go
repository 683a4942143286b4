package fusebox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/engine/usage"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/units"
)

// KeyUsage is what one key has spent in a day or a month.
type KeyUsage struct {
	// Key is a fingerprint if it may be a secret, and is empty for the calls that had none.
	Key string `json:"key"`
	// Tier is that of its latest call, or empty if that had none.
	Tier  string `json:"tier"`
	Spent int64  `json:"spent"`
}

// Usage calls visit for each key that has spent anything in a period, most first, and stops at its
// error. The limit must be a fixed window of a day or a month, in a Box with a store. For the
// period, see [Limiter.Period]. If the store fails, it does so before the first visit.
//
// Usage is what calls were charged, for billing. Unlike the count that [Limiter.Peek]
// gives, it includes calls at an unlimited rate, and [Limiter.Reset] leaves it as it is.
func (l Limiter) Usage(ctx context.Context, period string, visit func(KeyUsage) error) error {
	r, sheet, err := l.sheet(period)
	if err != nil {
		return err
	}
	tempDir := l.handle.box.keepers.folder
	return r.RankUsage(ctx, sheet, tempDir, func(row usage.Row) error { return visit(KeyUsage(row)) })
}

// Period returns the name of a period whose usage is kept, such as "2027-01" or, if no rate of the limit
// is monthly, "2027-01-31". It takes such a name, "previous", or "current", for which "" also stands.
// Besides the current one, 13 months or 35 days are kept.
func (l Limiter) Period(period string) (string, error) {
	_, sheet, err := l.sheet(period)
	return sheet.Period, err
}

func (l Limiter) sheet(period string) (*compiledLimit, store.Sheet, error) {
	r, now := l.handle.ruleNow()
	if r == nil {
		return nil, store.Sheet{}, l.noRules()
	}
	sheet, err := r.Sheet(period, now)
	if err != nil {
		var v validator
		v.Addf(nil, "%v", err)
		return nil, sheet, v.Err()
	}
	return r, sheet, nil
}

// maxShares bounds notify_at, and so the events that one key can cause.
const maxShares = 20

func (v *validator) notifyAt(at problem.Path, l Limit) {
	const key = "notify_at"
	if len(l.NotifyAt) == 0 {
		return
	}
	rule := admission.Rule{Algorithm: string(l.algorithm())}
	hasPeriods := slices.ContainsFunc(l.rates(), func(r Rate) bool {
		rule.Rate = admission.Rate(r)
		_, ok := rule.Calendar()
		return ok
	})
	if !hasPeriods {
		v.Addf(at.To(key), "only a fixed window of a day or a month has periods to notify in: "+
			"use a rate such as 1000/month, or 1000/day with algorithm: fixed-window")
	}
	if len(l.NotifyAt) > maxShares {
		v.Addf(at.To(key), "takes at most %d shares", maxShares)
		return
	}
	for i, share := range l.NotifyAt {
		inRange := share > 0 && share <= 1
		if !inRange {
			v.Addf(at.To(key), "takes shares above 0%% and up to 100%%, such as [80%%, 100%%]")
		} else if slices.Contains(l.NotifyAt[:i], share) {
			v.Addf(at.To(key), "lists %s twice", units.FormatRatio(float64(share)))
		}
	}
}

// keepers take counts and usage to the Box's stores, and journal what comes of that.
type keepers struct {
	box *Box
	// local serves the limits that count in this instance. fleet serves the others, and is nil without Redis.
	local, fleet *admission.Keeper
	localStore   Store  // nil unless Options gave one
	folder       string // the state folder, if there is one
}

// errLocalStore is the error of an [Options.LocalStore] that cannot serve.
var errLocalStore = errors.New("fusebox: a LocalStore must come from diskstore, and go beside a Store on Redis")

func checkLocalStore(o Options) error {
	if o.LocalStore == nil {
		return nil
	}
	if o.Store == nil || store.Open(o.Store).Kind() != "redis" || store.Open(o.LocalStore).Kind() != "disk" {
		return errLocalStore
	}
	return nil
}

func (k *keepers) open(b *Box, local Store) {
	k.box = b
	k.localStore = local
	folder := b.store.backend
	if b.store.fleet != nil {
		ledger, _ := b.store.backend.(store.Ledger)
		k.fleet = admission.NewKeeper(ledger, &b.clock, k)
	}
	if local != nil {
		folder = store.Open(local)
	}
	var ledger store.Ledger
	if archive, ok := folder.(store.Archive); ok {
		ledger = archive
		k.folder = archive.Folder()
	}
	k.local = admission.NewKeeper(ledger, &b.clock, k)
}

func (k *keepers) close() error {
	err := k.local.Close()
	if k.fleet != nil {
		err = errors.Join(err, k.fleet.Close())
	}
	if k.localStore != nil {
		err = errors.Join(err, k.localStore.Close())
	}
	return err
}

// assignKeeper gives a rule its keeper, and warns once if a restart would forget its long period.
func (c *compiler) assignKeeper(rule *admission.Rule) {
	b := c.box
	if rule.Fleet != nil {
		rule.Keeper = b.keepers.fleet
		return
	}
	rule.Keeper = b.keepers.local
	previous := c.previous.limits[rule.Name]
	warned := previous != nil && previous.keptIn() == KeptInMemory
	if rule.Long() && !rule.Keeper.HasFolder() && !warned && !b.alone {
		b.log.Warn("fusebox: with no store for it, a limit's counts start afresh at each restart", "limit", rule.Name)
	}
}

// KeptIn says where a limit whose period is 15 minutes or more keeps its counts.
type KeptIn string

// The places.
const (
	KeptOnDisk   KeptIn = "disk"   // the state folder
	KeptInRedis  KeptIn = "redis"  // for a fleet limit
	KeptInMemory KeptIn = "memory" // the Box has no store for them, so a restart forgets them
)

func (r *compiledLimit) keptIn() KeptIn {
	switch {
	case !r.Long():
		return ""
	case r.Fleet != nil:
		return KeptInRedis
	case r.Keeper.HasFolder():
		return KeptOnDisk
	}
	return KeptInMemory
}

// describeKeeping fills in where a limit's counts and usage are kept.
func (r *compiledLimit) describeKeeping(s *LimitStatus) {
	s.KeptIn = r.keptIn()
	if s.KeptIn == KeptOnDisk {
		s.KeepError = sampleOf(r.Keeper.Err())
	}
	if calendar, ok := r.Calendar(); ok && s.KeptIn != KeptInMemory {
		s.UsageBy = calendar.Unit()
	}
	for _, share := range r.NotifyAt {
		s.NotifyAt = append(s.NotifyAt, Ratio(share))
	}
}

// QuotaReached implements [admission.Reporter].
func (k *keepers) QuotaReached(n admission.Notice) {
	key := problem.Clip(n.Key, maxReason)
	who := "calls without a key have"
	if key != "" {
		who = "key " + key + " has"
	}
	cause := fmt.Sprintf("%s spent %s of %s in %s", who, units.FormatRatio(n.Share), Rate(n.Rate), n.Period)
	if n.Tier != "" {
		cause += ", in the tier " + n.Tier
	}
	spent := Figure{Name: "notify_at", Value: float64(n.Spent) / float64(n.Rate.N), Threshold: n.Share}
	k.box.events.emit(Event{Kind: KindQuota, Name: n.Limit, Key: key, Cause: cause, Figures: []Figure{spent}}, true)
}

// CountsFailing implements [admission.Reporter].
func (k *keepers) CountsFailing(err error) {
	cause := "counts are saved again"
	if err != nil {
		cause = "counts cannot be saved or read: limits go on in memory, and a restart would lose the latest"
	}
	k.box.events.emit(Event{Kind: KindStore, Cause: cause, Error: sampleOf(err)}, true)
}

// CountsLost implements [admission.Reporter].
func (k *keepers) CountsLost(what string) {
	k.box.events.emit(Event{Kind: KindStore, Cause: "stored counts were damaged or lost", Error: what}, true)
}

// lossOnCrash is what an instance that was killed may have taken with it, or nothing if no limit stores anything.
func (k *keepers) lossOnCrash() string {
	if k.local.InUse() || k.fleet.InUse() {
		return "; the counts and usage of its last second may be lost"
	}
	return ""
}
