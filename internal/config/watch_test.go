package config

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// watched is a file with a Watch on it, in fake time.
type watched struct {
	t    *testing.T
	path string
	// results gets the timeout of the guard g for each version that is applied, and the error for each that is refused.
	results chan string
}

func withTimeout(d string) string { return "guards:\n  a: {}\n  g: {timeout: " + d + "}\n" }

func newWatched(t *testing.T) *watched {
	return &watched{t, filepath.Join(t.TempDir(), "rules.yaml"), make(chan string, 100)}
}

func (w *watched) start() {
	go Watch(w.t.Context(), []string{w.path}, func(f File) error {
		timeout := f.Rules.Guards["g"].Timeout
		if timeout == time.Hour {
			return errors.New("too long to apply")
		}
		w.results <- timeout.String()
		return nil
	}, func(err error) { w.results <- err.Error() })
}

func (w *watched) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

func (w *watched) write(path, text string) { w.must(os.WriteFile(path, []byte(text), 0o600)) }

// writeAt also sets the modification time, which otherwise does not follow fake time.
func (w *watched) writeAt(text string, modified time.Time) {
	w.write(w.path, text)
	w.must(os.Chtimes(w.path, modified, modified))
}

// expect wants exactly these within two seconds, and nothing in the minute after.
func (w *watched) expect(want ...string) {
	w.t.Helper()
	time.Sleep(2 * time.Second)
	var got []string
	for len(w.results) > 0 {
		got = append(got, <-w.results)
	}
	time.Sleep(time.Minute)
	if !slices.EqualFunc(got, want, strings.Contains) || len(w.results) > 0 {
		w.t.Fatalf("got %q and then %d more, want %q", got, len(w.results), want)
	}
}

func TestWatchFollowsEveryWayOfReplacingTheFile(t *testing.T) {
	for name, save := range map[string]func(w *watched, timeout string){
		"in place": func(w *watched, timeout string) { w.write(w.path, withTimeout(timeout)) },
		"with its size and time unchanged": func(w *watched, timeout string) {
			w.write(w.path, withTimeout(timeout))
			w.must(os.Chtimes(w.path, time.Unix(1e9, 0), time.Unix(1e9, 0)))
		},
		"renamed over": func(w *watched, timeout string) {
			w.write(w.path+".new", withTimeout(timeout))
			w.must(os.Rename(w.path+".new", w.path))
		},
		"moved away and written anew": func(w *watched, timeout string) {
			os.Rename(w.path, w.path+"~")
			time.Sleep(300 * time.Millisecond)
			w.write(w.path, withTimeout(timeout))
		},
		"behind a swapped link to a folder": func(w *watched, timeout string) {
			dir := filepath.Dir(w.path)
			w.must(os.MkdirAll(filepath.Join(dir, timeout), 0o700))
			w.write(filepath.Join(dir, timeout, "rules.yaml"), withTimeout(timeout))
			w.must(os.Symlink(timeout, filepath.Join(dir, "next")))
			w.must(os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "data")))
			os.Symlink("data/rules.yaml", w.path) // only the first time
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWatched(t)
				save(w, "1s")
				w.start()
				w.expect("1s")
				for _, timeout := range []string{"2s", "3s", "1s"} {
					save(w, timeout)
					w.expect(timeout)
				}
			})
		})
	}
}

func TestWatchWaitsForTheWriterToFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.write(w.path, withTimeout("1s"))
		w.start()
		w.expect("1s")
		text := withTimeout("2s")
		for end := range len(text) + 1 { // some of these starts are valid rules
			w.write(w.path, text[:end])
			time.Sleep(50 * time.Millisecond)
		}
		w.expect("2s")
	})
}

func TestWatchRefusesEachBadVersionOnceAndGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.start()
		w.expect("cannot read the rules")
		for text, says := range map[string]string{
			"guards: {g: {timout: 1s}}": "rules.yaml:1: ", "": "is empty", "guards: {g: {time": "not valid YAML", withTimeout("1h"): "too long to apply",
		} {
			w.write(w.path, text)
			w.expect(says)
			w.write(w.path, withTimeout("1s"))
			w.expect("1s")
		}
		w.must(os.Remove(w.path))
		w.expect("cannot read the rules")
		w.must(os.Mkdir(w.path, 0o700))
		w.expect("the folder has no .yaml")
		w.must(os.Symlink(os.DevNull, filepath.Join(w.path, "device.yaml")))
		w.expect("only a regular file")
	})
}

func TestWatchAppliesATouchedFileAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.write(w.path, withTimeout("1s"))
		w.start()
		w.expect("1s")
		w.must(os.Chtimes(w.path, time.Now(), time.Now()))
		w.expect("1s")
	})
}

func TestWatchAppliesAFileThatIsSavedAgainAndAgainWithTheSameContent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.write(w.path, withTimeout("1s"))
		w.start()
		w.expect("1s")
		w.write(w.path, withTimeout("2s"))
		for range 20 {
			w.must(os.Chtimes(w.path, time.Now(), time.Now()))
			time.Sleep(100 * time.Millisecond)
		}
		if len(w.results) == 0 || <-w.results != "2s" {
			t.Fatal("the new content was not applied within two seconds")
		}
	})
}

// validHalf is a start of every withTimeout that is valid by itself. Applying it gives the result "0s".
const validHalf = "guards:\n  a: {}\n"

// serve starts a new watch on SIGHUP, so this covers that instant too.
func TestWatchWaitsForAFileThatIsHalfWrittenAtItsStart(t *testing.T) {
	for _, skew := range []time.Duration{0, -time.Hour, time.Hour} { // of the file system's clock
		for _, half := range []string{"", validHalf, validHalf + "  g: {"} {
			synctest.Test(t, func(t *testing.T) {
				w := newWatched(t)
				w.writeAt(half, time.Now().Add(skew))
				w.start()
				time.Sleep(400 * time.Millisecond)
				w.writeAt(withTimeout("1s"), time.Now().Add(skew))
				w.expect("1s")
			})
		}
	}
}

func TestWatchIgnoresTheHalfThatEveryPollMeets(t *testing.T) {
	for _, period := range []time.Duration{pollEvery, pollEvery / 5, pollEvery / 50} {
		for _, half := range []string{"", validHalf} {
			synctest.Test(t, func(t *testing.T) {
				w := newWatched(t)
				w.write(w.path, withTimeout("1s"))
				w.start()
				w.expect("1s")
				time.Sleep(pollEvery - period/4)
				for range 2 * time.Second / period { // each poll falls between the two writes
					w.writeAt(half, time.Now())
					time.Sleep(period / 2)
					w.writeAt(withTimeout("2s"), time.Now())
					time.Sleep(period / 2)
				}
				w.expect("2s")
			})
		}
	}
}

func TestWatchDoesNotRefuseAnEmptyFileAgainWhileItIsBeingSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWatched(t)
		w.writeAt("", time.Now())
		w.start()
		w.expect("is empty")
		w.writeAt("", time.Now()) // the save's truncation
		time.Sleep(pollEvery + time.Millisecond)
		w.writeAt(withTimeout("1s"), time.Now())
		w.expect("1s")
	})
}
