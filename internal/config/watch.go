package config

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
)

const (
	pollEvery = 250 * time.Millisecond
	// A change has settled once the content and the modification time have held for settleTime.
	// A file that is touched all the time has settled once its content has held for touchedSettleTime.
	settleTime, touchedSettleTime = 500 * time.Millisecond, 1250 * time.Millisecond
)

// Watch calls apply with the files once they have settled, and again each time that
// one has been saved, touched, added or removed and all have settled, until ctx
// ends. A version that cannot be read, parsed or applied goes to refuse instead, once.
func Watch(ctx context.Context, paths []string, apply func(File) error, refuse func(error)) {
	watch(ctx, paths, false, parseFile, apply, refuse)
}

// WatchRules is [Watch] for the library, which skips the proxy section. A box without rules
// does not wait for its first ones, unless the file was modified within a minute of now.
func WatchRules(ctx context.Context, path string, box *fusebox.Box) {
	r := box.Rules()
	eager := len(r.Limits)+len(r.Switches)+len(r.Guards) == 0
	watch(ctx, []string{path}, eager, parseRules, box.Apply, box.RefuseReload)
}

// watch polls by path, which unlike change notifications follows every way of
// replacing a file, on every file system.
func watch[T File | fusebox.Rules](
	ctx context.Context, paths []string, eager bool,
	parse func(sourceSet) (T, error), apply func(T) error, refuse func(error),
) {
	load := func(s snapshot) error {
		if s.err != nil {
			return s.err
		}
		parsed, err := parse(s.sourceSet)
		if err != nil {
			return err
		}
		return apply(parsed)
	}
	polls := time.NewTicker(pollEvery)
	defer polls.Stop()
	var handled snapshot
	latest, changed, touched := readSnapshot(paths), time.Now(), time.Now()
	settled := eager && latest.err == nil && !latest.modifiedLately()
	for ctx.Err() == nil {
		var recheck <-chan time.Time
		switch {
		case latest.same(handled):
		case !settled: // read often and at random, so that a writer cannot be half-way at every read
			recheck = time.After(pollEvery/50 + rand.N(pollEvery/10))
		default:
			handled = latest
			if err := load(latest); err != nil {
				refuse(err)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-polls.C:
		case <-recheck:
		}
		previous := latest
		latest = readSnapshot(paths)
		if !latest.same(previous) {
			touched = time.Now()
		}
		if !latest.sameContent(previous) || previous.same(handled) {
			changed = time.Now()
		}
		settled = time.Since(touched) >= settleTime || time.Since(changed) >= touchedSettleTime
	}
}

// A snapshot is the files at one time, or why they could not be read.
type snapshot struct {
	sourceSet
	err error
}

func readSnapshot(paths []string) snapshot {
	sources, err := readSources(paths, true)
	return snapshot{sources, err}
}

func (s snapshot) modifiedLately() bool {
	return slices.ContainsFunc(s.files, func(file source) bool { return time.Since(file.modified).Abs() <= time.Minute })
}

func (s snapshot) same(other snapshot) bool {
	return s.sameTimes(other.sourceSet) && s.sameContent(other)
}

func (s snapshot) sameContent(other snapshot) bool {
	return s.sourceSet.sameContent(other.sourceSet) && fmt.Sprint(s.err) == fmt.Sprint(other.err)
}
