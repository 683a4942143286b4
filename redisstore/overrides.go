package redisstore

import (
	"cmp"
	"context"
	"crypto/rand"
	_ "embed"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

const (
	// epochTTL is the lifetime of the keys that show whether Redis has lost data, which outlive the overrides.
	epochTTL = 400 * 24 * time.Hour
	// overridesPerPage keeps each read to a few milliseconds of Redis's time.
	overridesPerPage = 1000
	// lossQuiet is how long after a loss a missing count is taken to be part of it.
	lossQuiet = time.Minute
)

var (
	//go:embed overrides.lua
	overridesLua string
	//go:embed overrides_read.lua
	readOverridesLua string
	//go:embed overrides_change.lua
	changeOverridesLua string

	readOverridesScript   = newScript(overridesLua + readOverridesLua)
	changeOverridesScript = newScript(overridesLua + changeOverridesLua)
)

// A bookmark is how far an instance has read the overrides. overrides.lua explains its parts.
type bookmark struct {
	revision, index, batch, upTo string
}

func (b bookmark) epoch() string { return b.revision[strings.LastIndexByte(b.revision, ':')+1:] }

// lossSigns are what an instance has seen of Redis losing data. The first to see one
// changes the epoch, and so every instance puts back what it knows.
type lossSigns struct {
	heartbeatMissing atomic.Bool
	countMissing     atomic.Bool  // which the eviction of single keys also causes, and so is acted on less often
	latest           atomic.Int64 // when the epoch last changed on this link, in Unix nanoseconds
}

func (s *lossSigns) found() bool {
	if time.Since(time.Unix(0, s.latest.Load())) < lossQuiet {
		s.countMissing.Store(false)
	}
	return s.heartbeatMissing.Load() || s.countMissing.Load()
}

// overrideGrace keeps an override in Redis past its end, so that each Box ends
// it by its own clock and none mistakes its removal for an undo.
const overrideGrace = time.Minute

type storedOverride struct {
	Expires time.Time       `json:"expires"`
	Data    json.RawMessage `json:"data"`
}

// Put implements [store.Store].
func (f *fleet) Put(ctx context.Context, o store.Override) error {
	if _, err := f.connected(); err != nil {
		return err
	}
	for made := false; !made; {
		revision, err := f.checkPrecondition(ctx)
		if err != nil {
			return err
		}
		if made, err = f.changeOverrides(ctx, revision, o); err != nil && isRefusal(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
		}
	}
	if err := f.Refresh(ctx); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
	}
	return nil
}

// checkPrecondition returns the revision at which a change's precondition holds, or "" if it has none.
func (f *fleet) checkPrecondition(ctx context.Context) (revision string, err error) {
	check := store.Precondition(ctx)
	if check == nil {
		return "", nil
	}
	if err := f.Refresh(ctx); err != nil {
		return "", err
	}
	f.refreshMu.Lock()
	revision = f.read.revision
	f.refreshMu.Unlock()
	return revision, check()
}

// Delete implements [store.Store].
func (f *fleet) Delete(ctx context.Context, key string) error {
	return f.Put(ctx, store.Override{Key: key})
}

func (f *fleet) changeOverrides(ctx context.Context, ifRevision string, changes ...store.Override) (made bool, err error) {
	args := []string{ifRevision, rand.Text(), epochSeconds()}
	for _, o := range changes {
		var value []byte
		if o.Data != nil {
			if value, err = json.Marshal(storedOverride{o.Expires.UTC(), o.Data}); err != nil {
				return false, fmt.Errorf("redis: encoding the override: %w", err)
			}
		}
		args = append(args, o.Key, milliseconds(time.Until(o.Expires)+overrideGrace), string(value))
	}
	result, err := f.do(ctx, changeOverridesScript, run{f.overrideKeyNames(), args})
	made, _ = result.AsBool()
	return made && err == nil, err
}

func (f *fleet) overrideKeyNames() []string {
	k := &f.keys
	return []string{k.overrides, k.revision, k.epoch, k.changes, k.drops, k.index, k.history}
}

func epochSeconds() string { return strconv.Itoa(int(epochTTL.Seconds())) }

// Repair implements [store.Fleet]. It goes on for a heartbeat's time at most, and leaves the rest to the next call.
func (f *fleet) Repair(ctx context.Context) error {
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	for began := time.Now(); time.Since(began) < heartbeatEvery; {
		var changes []store.Override
		var done func()
		f.notify(func(h store.Host) { changes, done = h.Repairs() })
		if len(changes) == 0 {
			return nil
		}
		made, err := f.changeOverrides(ctx, f.read.revision, changes...)
		if err != nil {
			return err
		}
		if made {
			f.notify(func(store.Host) { done() })
		}
		if err := f.refresh(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Refresh implements [store.Fleet].
func (f *fleet) Refresh(ctx context.Context) error {
	// One reader at a time, so that older news never follows newer.
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	return f.refresh(ctx)
}

// refreshUnlessAt is Refresh, unless the host has this revision and there is nothing to tell Redis.
func (f *fleet) refreshUnlessAt(ctx context.Context, revision string) error {
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	const renewEpochEvery = 24 * time.Hour
	if revision != "" && revision == f.read.revision && !f.loss.found() && time.Since(f.readAt) < renewEpochEvery {
		return nil
	}
	return f.refresh(ctx)
}

// refresh tells the host what has changed, or all there is if the changes are not known. It needs refreshMu.
func (f *fleet) refresh(ctx context.Context) error {
	at, all := f.read, false
	records := map[string]string{}
	foundLoss := f.loss.found()
	for more := true; more; {
		page, err := f.readPage(ctx, at, foundLoss)
		if err != nil {
			return err
		}
		if page.index == "" || page.index != at.index || page.epoch() != at.epoch() {
			all = true
			clear(records)
		}
		for fields := page.fields; len(fields) > 1; fields = fields[2:] {
			records[fields[0]] = fields[1]
		}
		at, more, foundLoss = page.bookmark, page.more, false
	}

	lost := f.read.revision != "" && f.read.epoch() != at.epoch()
	if lost {
		f.loss.latest.Store(time.Now().UnixNano())
		f.loss.heartbeatMissing.Store(false)
		f.roster.beat.Store(0) // or the next heartbeat would find the same loss
		f.notify(store.Host.DataLost)
	}
	changed := lost || at.revision != f.read.revision
	f.read, f.readAt = at, time.Now()
	if changed || len(records) > 0 {
		f.tell(records, all)
	}
	return nil
}

// A page is one reply of overrides_read.lua.
type page struct {
	bookmark
	more   bool
	fields []string // and their values
}

func (f *fleet) readPage(ctx context.Context, at bookmark, foundLoss bool) (page, error) {
	args := []string{
		at.epoch(), at.index, cmp.Or(at.batch, "0"), cmp.Or(at.upTo, "0"),
		strconv.FormatBool(foundLoss), rand.Text(), epochSeconds(), strconv.Itoa(overridesPerPage),
	}
	reply, err := f.list(ctx, readOverridesScript, run{f.overrideKeyNames(), args})
	if err != nil {
		return page{}, err
	}
	return page{bookmark{reply[0], reply[1], reply[2], reply[3]}, reply[4] != "", reply[5:]}, nil
}

// tell hands the host the hash's values by field: all of them, or those that have changed.
func (f *fleet) tell(records map[string]string, all bool) {
	var list []store.Override
	for field, value := range records {
		_, text, _ := strings.Cut(value, " ")
		var o storedOverride
		// One damaged value must not take the other overrides with it.
		if json.Unmarshal([]byte(text), &o) == nil && o.Expires.After(time.Now()) {
			list = append(list, store.Override{Key: field, Expires: o.Expires, Data: o.Data})
		} else if !all {
			list = append(list, store.Override{Key: field})
		}
	}
	if all {
		f.notify(func(h store.Host) { h.Overrides(list) })
	} else {
		f.notify(func(h store.Host) { h.OverridesChanged(list) })
	}
}
