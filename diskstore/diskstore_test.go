package diskstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofrs/flock"

	"github.com/fusebox/fusebox/internal/store"
)

// A host remembers the last that its store told it.
type host struct {
	store.Host // the rest is for fleets

	mu     sync.Mutex
	all    []store.Override
	health error
}

func (h *host) Overrides(all []store.Override) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.all = all
}

func (h *host) OverridesChanged(changes []store.Override) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range changes {
		h.all = slices.DeleteFunc(h.all, func(o store.Override) bool { return o.Key == c.Key })
		if c.Data != nil {
			h.all = append(h.all, c)
		}
	}
}

func (*host) Instance() string   { return "test" }
func (*host) Interrupted(string) {}

func (h *host) Health(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.health = err
}

func (h *host) keys() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var keys []string
	for _, o := range h.all {
		keys = append(keys, o.Key)
	}
	slices.Sort(keys)
	return keys
}

func (h *host) lastError() error {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.health
}

func (h *host) wantKeys(t *testing.T, want ...string) {
	t.Helper()
	if got := h.keys(); !slices.Equal(got, want) {
		t.Fatalf("the host has overrides %q, want %q", got, want)
	}
}

func start(t *testing.T, dir string) (store.Store, *host) {
	t.Helper()
	handle, err := Open(dir)
	must(t, err)
	s, h := store.Open(handle), &host{}
	s.Start(h)
	t.Cleanup(func() { must(t, s.Close()) })
	return s, h
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

func save(t *testing.T, dir, name, content string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(content), fileMode))
}

func override(key string) store.Override {
	return store.Override{Key: key, Expires: time.Now().Add(time.Hour), Data: json.RawMessage(`{}`)}
}

func nextPoll() {
	time.Sleep(pollEvery)
	synctest.Wait()
}

func TestOverridesAreReplacedDeletedAndKeptAcrossARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "not", "there yet")
	s, h := start(t, dir)
	for _, key := range []string{"a", "b", "../c\n"} {
		must(t, s.Put(t.Context(), override(key)))
	}
	again := override("a")
	again.Data = json.RawMessage(`"second"`)
	must(t, s.Put(t.Context(), again))
	must(t, s.Delete(t.Context(), "b"))
	h.wantKeys(t, "../c\n", "a")
	must(t, s.Close())

	_, h = start(t, dir)
	h.wantKeys(t, "../c\n", "a")
	if got := h.all[1]; string(got.Data) != `"second"` || !got.Expires.Equal(again.Expires) {
		t.Errorf("got %+v, want %+v", got, again)
	}
}

func TestExpiredOverridesAreForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, _ := start(t, dir)
		must(t, s.Put(t.Context(), override("stale")))
		must(t, s.Close())
		time.Sleep(time.Hour)

		s, h := start(t, dir)
		h.wantKeys(t)
		must(t, s.Put(t.Context(), override("fresh")))
		if file := read(t, dir, overridesName); strings.Contains(file, "stale") {
			t.Errorf("the file still has it:\n%s", file)
		}
	})
}

func TestAStoreSeesAnothersOverrides(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		writer, _ := start(t, dir)
		_, h := start(t, dir)
		must(t, writer.Put(t.Context(), override("a")))
		nextPoll()
		h.wantKeys(t, "a")
		must(t, writer.Delete(t.Context(), "a"))
		nextPoll()
		h.wantKeys(t)
	})
}

func TestANewerFileIsLeftAlone(t *testing.T) {
	for _, newer := range []string{`{"version": 2, "overrides": []}`, `{"overrides": {"a": 1}, "version": 2}`} {
		dir := t.TempDir()
		save(t, dir, overridesName, newer)
		s, h := start(t, dir)
		wantError(t, h.lastError(), "format 2")
		wantError(t, s.Put(t.Context(), override("a")), "upgrade")
		wantError(t, s.Delete(t.Context(), "a"), "upgrade")
		if got := read(t, dir, overridesName); got != newer {
			t.Errorf("the file became %q", got)
		}
	}
}

func TestADamagedFileIsKeptAndSoAreTheOverridesInForce(t *testing.T) {
	for _, damaged := range []string{
		"", "\x00\x00", "null", "[]", `{"version": 1, "overrides": [{"key": "a"`,
		`{"overrides": []}`, `{"version": 1, "overrides": [{"key": "a"}]}`,
	} {
		synctest.Test(t, func(t *testing.T) {
			dir := t.TempDir()
			s, h := start(t, dir)
			must(t, s.Put(t.Context(), override("before")))
			save(t, dir, overridesName, damaged)
			nextPoll()
			wantError(t, h.lastError(), "overrides.json is damaged")
			h.wantKeys(t, "before")

			must(t, s.Put(t.Context(), override("after")))
			must(t, h.lastError())
			h.wantKeys(t, "after", "before")
			copies, err := filepath.Glob(filepath.Join(dir, "overrides.damaged-*.json"))
			must(t, err)
			if len(copies) != 1 || read(t, copies[0]) != damaged {
				t.Errorf("%q was not kept: copies are %q", damaged, copies)
			}
		})
	}
}

func TestFilesSavedByAnEditorReadTheSame(t *testing.T) {
	dir := t.TempDir()
	s, _ := start(t, dir)
	must(t, s.Put(t.Context(), override("a")))
	must(t, s.Append(t.Context(), entries("pay", 1, 2)))
	must(t, s.Close())
	for _, name := range []string{overridesName, journalName} {
		save(t, dir, name, byteOrderMark+strings.ReplaceAll(read(t, dir, name), "\n", "\r\n\r\n"))
	}
	s, h := start(t, dir)
	h.wantKeys(t, "a")
	wantJournal(t, s, "", 10, "2 1")
}

func TestARemovedFolderIsMadeAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "state")
		s, h := start(t, dir)
		synctest.Wait()
		must(t, os.RemoveAll(dir))
		must(t, s.Put(t.Context(), override("a")))
		h.wantKeys(t, "a")
	})
}

func TestAStuckWriterDelaysOthersOnlySoLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		s, h := start(t, dir)
		synctest.Wait()
		stuck := flock.New(filepath.Join(dir, overridesLock))
		must(t, stuck.Lock())

		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Put(ctx, override("a")); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, want the caller's deadline", err)
		}
		must(t, h.lastError())
		wantError(t, s.Put(t.Context(), override("a")), "another writer")
		wantError(t, h.lastError(), "another writer")

		must(t, stuck.Close())
		nextPoll()
		must(t, h.lastError())
		h.wantKeys(t)
	})
}

func TestOpenRefusesWhatCannotBeAFolder(t *testing.T) {
	dir := t.TempDir()
	save(t, dir, "file", "precious")
	for path, want := range map[string]string{
		"":                                  "no state folder",
		filepath.Join(dir, "file"):          "a file is in its way",
		filepath.Join(dir, "file", "state"): "a file is in its way",
	} {
		_, err := Open(path)
		wantError(t, err, want)
	}
}

func TestAClosedStoreRefusesWritesAndSaysNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		closed, h := start(t, dir)
		must(t, closed.Close())
		wantError(t, closed.Put(t.Context(), override("a")), "closed")
		other, _ := start(t, dir)
		must(t, other.Put(t.Context(), override("b")))
		nextPoll()
		h.wantKeys(t)
	})
}

func entries(name string, numbers ...int) []store.Entry {
	var list []store.Entry
	for _, n := range numbers {
		list = append(list, store.Entry{Name: name, Data: fmt.Append(nil, n)})
	}
	return list
}

func wantJournal(t *testing.T, s store.Store, name string, n int, want string) {
	t.Helper()
	list, err := s.Journal(t.Context(), name, n)
	must(t, err)
	var got []string
	for _, entry := range list {
		got = append(got, string(entry.Data))
	}
	if got := strings.Join(got, " "); got != want {
		t.Fatalf("the journal of %q is %q, want %q", name, got, want)
	}
}

func TestTheJournalIsReadNewestFirstAndByName(t *testing.T) {
	s, _ := start(t, t.TempDir())
	wantJournal(t, s, "", 10, "")
	must(t, s.Append(t.Context(), slices.Concat(entries("pay", 1, 2), entries("", 3), entries("payment", 4))))
	must(t, s.Append(t.Context(), entries("pay", 5)))
	wantJournal(t, s, "", 10, "5 4 3 2 1")
	wantJournal(t, s, "pay", 10, "5 2 1")
	wantJournal(t, s, "pay", 2, "5 2")
	wantJournal(t, s, "", 0, "")
}

func TestATornLastLineLosesOnlyItself(t *testing.T) {
	const whole, torn = `{"event":1}` + "\n", `{"name":"pay","event":22}`
	for cut := range len(torn) {
		dir := t.TempDir()
		save(t, dir, journalName, whole+torn[:cut])
		s, _ := start(t, dir)
		wantJournal(t, s, "", 10, "1")
		must(t, s.Append(t.Context(), entries("pay", 3)))
		wantJournal(t, s, "", 10, "3 1")
	}
}

func TestTheJournalForgetsOnlyItsOldest(t *testing.T) {
	dir := t.TempDir()
	const newer = "journal.v2.jsonl"
	save(t, dir, newer, "a later release's")
	s, _ := start(t, dir)
	third := strings.Repeat("x", maxJournalFile/3-100)
	for n := range 10 {
		must(t, s.Append(t.Context(), entries(third, n)))
	}
	wantJournal(t, s, "", 100, "9 8 7 6")

	must(t, s.Append(t.Context(), slices.Concat(entries(third, 10, 11, 12, 13), entries(strings.Repeat(third, 4), 14))))
	wantJournal(t, s, "", 100, "13 12 11 9")
	for _, name := range []string{journalName, oldJournalName} {
		if size := len(read(t, dir, name)); size > maxJournalFile {
			t.Errorf("%s has %d bytes", name, size)
		}
	}
	if got := read(t, dir, newer); got != "a later release's" {
		t.Errorf("%s became %q", newer, got)
	}
}
