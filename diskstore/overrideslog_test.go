package diskstore

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

func putFor(t *testing.T, s store.Store, key string) {
	t.Helper()
	must(t, s.Put(t.Context(), store.Override{Key: key, Expires: time.Now().Add(time.Hour), Data: []byte(`{}`)}))
}

// startWithLog opens a folder whose overrides are too many to write out for each change, and returns their keys.
func startWithLog(t *testing.T, dir string) (store.Store, *host, []string) {
	t.Helper()
	var records []record
	var keys []string
	for i := range 2 * fewOverrides {
		keys = append(keys, fmt.Sprintf("ban-%03d", i))
		records = append(records, record{Key: keys[i], Expires: time.Now().Add(time.Hour), Data: []byte(`{}`)})
	}
	data, err := encodeOverrides(records)
	must(t, err)
	save(t, dir, overridesName, string(data))
	s, h := start(t, dir)
	putFor(t, s, "logged")
	if read(t, dir, overridesName) != string(data) {
		t.Fatal("one more override rewrote the file")
	}
	return s, h, append(keys, "logged")
}

func TestLoggedChangesReachOthersAndOutliveATornLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, own, keys := startWithLog(t, dir)
		_, other := start(t, dir)
		save(t, dir, logName, read(t, dir, logName)+`{"key":"logged"}`) // all but its line break
		must(t, s.Delete(t.Context(), keys[0]))
		time.Sleep(time.Second)
		_, later := start(t, dir)
		for _, h := range []*host{own, other, later} {
			h.wantKeys(t, keys[1:]...)
		}
	})
}

func TestALogIsFoldedInOnceMostOfItIsOutOfDate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, own, keys := startWithLog(t, dir)
		for _, key := range keys[:160] {
			must(t, s.Delete(t.Context(), key))
		}
		log := read(t, dir, logName)
		time.Sleep(2 * time.Second)
		if _, err := os.Stat(filepath.Join(dir, logName)); err == nil {
			t.Error("the log is still there")
		}
		own.wantKeys(t, keys[160:]...)

		save(t, dir, logName, log) // as after a crash between the two steps
		_, later := start(t, dir)
		later.wantKeys(t, keys[160:]...)
	})
}

func TestDeletingTheFileEndsLoggedOverridesToo(t *testing.T) {
	dir := t.TempDir()
	s, h, _ := startWithLog(t, dir)
	must(t, os.Remove(filepath.Join(dir, overridesName)))
	putFor(t, s, "next")
	h.wantKeys(t, "next")
}

func TestALogOfALaterFormatIsLeftAlone(t *testing.T) {
	dir := t.TempDir()
	s, _, _ := startWithLog(t, dir)
	must(t, os.Remove(filepath.Join(dir, logName)))
	save(t, dir, logName, `{"version":2}`+"\n")
	wantError(t, s.Delete(t.Context(), "ban-000"), "overrides.log has format 2")
}

// Every later release must read testdata/log-v1, so never edit it.
func TestALogOfFormat1IsStillRead(t *testing.T) {
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/log-v1")))
	if _, h := start(t, dir); !slices.Equal(h.keys(), []string{"breaker:payment"}) {
		t.Errorf("got %q", h.keys())
	}
}
