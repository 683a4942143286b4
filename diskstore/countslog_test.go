package diskstore

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

// withManyKeys returns a service whose database is so much larger than a save that saves stay in the log.
func withManyKeys(t *testing.T, dir string) *service {
	t.Helper()
	s := serve(t, dir, monthly)
	for i := range 1000 {
		s.admits(1, 1, fmt.Sprint("user-", i))
	}
	must(t, s.Close())
	foldNow(t, dir)
	return serve(t, dir, monthly)
}

// foldNow moves all that is in the log to the database.
func foldNow(t *testing.T, dir string) {
	t.Helper()
	d := &disk{folder: folder(dir)}
	must(t, d.view(t.Context(), func(*transaction) {}))
	if log := d.archive.log; len(log.frames) > 0 {
		must(t, d.fold(d.folder.databases()[0], log.base, log.frames))
	}
}

func TestASaveWritesLittleMoreThanWhatChanged(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := withManyKeys(t, dir)
		s.admits(1, 1, "ann")
		aSecondLater()
		database, logged := read(t, dir, "counts.db"), len(read(t, dir, "counts.log"))
		const changed = 100
		for i := range changed {
			s.admits(1, 1, fmt.Sprint("user-", i*10))
		}
		aSecondLater()
		if read(t, dir, "counts.db") != database {
			t.Error("the database was written")
		}
		if grown := len(read(t, dir, "counts.log")) - logged; grown == 0 || grown > changed*200 {
			t.Errorf("%d keys took %d bytes", changed, grown)
		}
		s.restart(dir, monthly).admits(8, 10, "user-50")
	})
}

func TestADamagedLogLosesNothingUnlessBothAreAndThenItIsTold(t *testing.T) {
	flip := func(log string) string { return strings.Replace(log, "ann", "anx", 1) }
	tear := func(log string) string { return log[:len(log)-3] }
	empty := func(string) string { return "" }
	whole := func(log string) string { return log }
	cases := map[string]struct {
		first, second func(string) string
		left          int
		said          string
	}{
		"a changed byte":        {flip, whole, 7, "repaired from the other"},
		"a changed copy":        {whole, flip, 7, "repaired from the other"},
		"emptied":               {empty, whole, 7, "repaired from the other"},
		"a crash between them":  {whole, tear, 7, ""},
		"both emptied":          {empty, empty, 10, "may be lost"},
		"both with a wrong end": {tear, tear, 7, "may be lost"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			inFolder(t, func(t *testing.T, dir string) {
				s := withManyKeys(t, dir)
				s.admits(1, 1, "bob")
				aSecondLater()
				for range 3 {
					s.admits(1, 1, "ann")
					aSecondLater()
				}
				must(t, s.Close())
				save(t, dir, "counts.log", c.first(read(t, dir, "counts.log")))
				save(t, dir, "counts.copy.log", c.second(read(t, dir, "counts.copy.log")))

				s = serve(t, dir, monthly)
				s.admits(c.left, 11, "ann")
				s.admits(9, 11, "user-7")
				aSecondLater()
				if c.said != "" {
					s.wantSaid(c.said)
				} else if events := s.said("damaged"); len(events) > 0 {
					t.Errorf("nothing was damaged, but: %v", events)
				}
				must(t, s.Close())
				must(t, os.Remove(filepath.Join(dir, "counts.log")))
				serve(t, dir, monthly).admits(0, 1, "ann") // both copies were whole again
			})
		})
	}
}

// Two processes write in turn, while folds come and go. A map is the model.
func TestTheLogAndTheDatabaseReadAsOne(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		disks := []*disk{{folder: folder(dir)}, {folder: folder(dir)}}
		random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
		change := func(tx *transaction) {
			for range 20 {
				key := fmt.Sprint(random.IntN(300))
				switch n := random.IntN(400); {
				case n == 0:
					tx.drop("b")
					clear(model)
				case n < 100:
					tx.delete("b", []byte(key))
					delete(model, key)
				default:
					model[key] = strings.Repeat(fmt.Sprint(n), 30)
					tx.put("b", []byte(key), []byte(model[key]))
				}
			}
		}
		compare := func(tx *transaction) {
			from := fmt.Sprint(random.IntN(300))
			want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return key < from })
			var got []string
			tx.scan("b", []byte(from), func(key, value []byte) bool {
				got = append(got, string(key))
				return string(value) == model[string(key)]
			})
			if !slices.Equal(got, want) || string(tx.get("b", []byte(from))) != model[from] {
				t.Errorf("from %s, the keys are %v, want %v", from, got, want)
			}
		}
		databases := map[string]bool{}
		for range 100 {
			writer, reader := disks[random.IntN(2)], disks[random.IntN(2)]
			must(t, writer.access(t.Context(), func() error { return writer.update(change) }))
			time.Sleep(foldEvery / 4)
			must(t, reader.view(t.Context(), compare))
			databases[read(t, dir, "counts.db")] = true
		}
		for _, d := range disks {
			must(t, d.Close())
			if repaired := d.Repaired(); len(repaired) > 0 || len(databases) < 5 {
				t.Errorf("there were %d databases, and these repairs: %v", len(databases), repaired)
			}
		}
	})
}

func TestAFoldThatWasCutShortLosesAndRepeatsNothing(t *testing.T) {
	files := []string{"counts.db", "counts.copy.db", "counts.log", "counts.copy.log"} // in the order of their renaming
	for done := range files {
		inFolder(t, func(t *testing.T, dir string) {
			s := withManyKeys(t, dir)
			s.admits(3, 3, "ann")
			must(t, s.Close())
			before := map[string]string{}
			for _, name := range files[done:] {
				before[name] = read(t, dir, name)
			}
			foldNow(t, dir)
			if size := len(read(t, dir, "counts.log")); size != logHeaderSize {
				t.Fatalf("after a fold, the log has %d bytes", size)
			}
			for name, contents := range before {
				save(t, dir, name, contents)
			}

			s = serve(t, dir, monthly)
			s.admits(7, 10, "ann")
			s = s.restart(dir, monthly)
			if rows := s.usage(""); len(rows) != 1001 || rows[0].Spent != 10 || len(s.said("damaged")) > 0 {
				t.Errorf("after %d steps, %d keys begin with %v; events: %v", done, len(rows), rows[0], s.said(""))
			}
		})
	}
}

// A Box wrote testdata/counts-log-v1 at the time when synctest's clock starts. Every
// later release must read it, so never edit it: add a folder for a new format.
func TestALogOfFormat1StillOpens(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		must(t, os.CopyFS(dir, os.DirFS("testdata/counts-log-v1")))
		s := serve(t, dir, monthly)
		s.wantUsage("2000-01", "[{ann  7} {bob  2}]")
		s.admits(3, 10, "ann")
		aSecondLater()
		if events := s.said("damaged"); len(events) > 0 {
			t.Errorf("nothing was damaged, but: %v", events)
		}
	})
}
