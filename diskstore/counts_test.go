package diskstore

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/rules"
)

const monthly = "rate: 10/month, by: user"

// A service is a Box on a state folder, with the limit l behind the guard g.
type service struct {
	*fusebox.Box
	t *testing.T

	mu     sync.Mutex
	events []fusebox.Event
}

func limitRules(t testing.TB, limit string) fusebox.Rules {
	t.Helper()
	r, err := rules.Parse([]byte("limits: {l: {" + limit + "}}\nguards: {g: {limits: [l]}}"))
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func serve(t *testing.T, dir, limit string) *service {
	t.Helper()
	state, err := Open(dir)
	must(t, err)
	s := &service{t: t}
	note := func(e fusebox.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.events = append(s.events, e)
	}
	s.Box, err = fusebox.New(limitRules(t, limit),
		&fusebox.Options{Store: state, Logger: slog.New(slog.DiscardHandler), OnEvent: note})
	must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// restart closes the service, and starts another on its folder.
func (s *service) restart(dir, limit string) *service {
	s.t.Helper()
	must(s.t, s.Close())
	return serve(s.t, dir, limit)
}

func (s *service) admits(want, calls int, key string) {
	s.t.Helper()
	got := 0
	for range calls {
		if s.Limiter("l").Allow(key) {
			got++
		}
	}
	if got != want {
		s.t.Errorf("%d of %d calls of %q were admitted, want %d", got, calls, key, want)
	}
}

func (s *service) spent(key string) int64 {
	s.t.Helper()
	d, err := s.Limiter("l").Peek(s.t.Context(), key)
	must(s.t, err)
	return d.Spent
}

func (s *service) usage(period string) (rows []fusebox.KeyUsage) {
	s.t.Helper()
	must(s.t, s.Limiter("l").Usage(s.t.Context(), period, func(u fusebox.KeyUsage) error {
		rows = append(rows, u)
		return nil
	}))
	return rows
}

func (s *service) wantUsage(period, want string) {
	s.t.Helper()
	if got := fmt.Sprint(s.usage(period)); got != want {
		s.t.Errorf("usage in %q is %s, want %s", period, got, want)
	}
}

// said returns the events that have a text in their cause or error.
func (s *service) said(text string) []fusebox.Event {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.events), func(e fusebox.Event) bool {
		return !strings.Contains(e.Cause+e.Error, text)
	})
}

func (s *service) wantSaid(text string) {
	s.t.Helper()
	if len(s.said(text)) == 0 {
		s.t.Errorf("no event says %q: %v", text, s.said(""))
	}
}

func aSecondLater() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func inFolder(t *testing.T, test func(t *testing.T, dir string)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, t.TempDir()) })
}

func TestEveryLongPeriodSurvivesARestart(t *testing.T) {
	for _, c := range []struct{ limit, key, sameKey string }{
		{limit: monthly, key: "ann"},
		{limit: "rate: 10/month"},
		{limit: "rate: 10/h"},
		{limit: "rate: 10/15min, by: user", key: "ann"},
		{limit: "rate: 10/month, by: header.Key, scope: fleet", key: "s3cret"},
		{limit: "rate: 10/d, by: user, algorithm: fixed-window, zone: Asia/Tokyo", key: "ann"},
		{limit: "rate: 10/d, by: user, algorithm: fixed-window, zone: UTC+05:30", key: "ann"},
		{limit: "rate: 10/h, by: user, algorithm: sliding-window", key: "ann"},
		{limit: "rate: 1/s, by: user, overrides: {ann: 10/d}", key: "ann"},
		{limit: "rate: 10/h, by: ip, algorithm: sliding-log", key: "2001:db8::1", sameKey: "2001:DB8:0::2"},
	} {
		t.Run(c.limit, func(t *testing.T) {
			inFolder(t, func(t *testing.T, dir string) {
				s := serve(t, dir, c.limit)
				s.admits(4, 4, c.key)
				s = s.restart(dir, c.limit).restart(dir, c.limit)
				if got := s.spent(c.key); got != 4 || s.Status().Limits[0].KeptIn != fusebox.KeptOnDisk {
					t.Errorf("before its next call, the key has spent %d: %+v", got, s.Status().Limits[0])
				}
				s.admits(3, 3, c.key)
				s = s.restart(dir, c.limit)
				if c.sameKey != "" {
					c.key = c.sameKey
				}
				s.admits(3, 10, c.key)
				if strings.Contains(read(t, dir, "counts.db"), "s3cret") {
					t.Error("a secret key is on the disk")
				}
			})
		})
	}
}

func TestAShortPeriodWritesNothing(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, "rate: 10/14min, by: user")
		s.admits(10, 11, "ann")
		must(t, s.Close())
		if names, _ := filepath.Glob(filepath.Join(dir, "counts*")); len(names) > 0 {
			t.Errorf("the folder has %s", names)
		}
	})
}

func TestSavedCountsFollowTimeAndChangedRules(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, monthly)
		s.admits(10, 10, "ann")
		s = s.restart(dir, "rate: 12/month, by: user")
		s.admits(2, 5, "ann")

		for _, other := range []string{"rate: 10/s, by: user", "rate: 20/month, by: user, dry_run: true"} {
			s = s.restart(dir, other)
			s.admits(5, 5, "ann")
			must(t, s.Limiter("l").Reset(t.Context(), "ann"))
			s = s.restart(dir, monthly)
			s.admits(0, 1, "ann")
		}

		must(t, s.Apply(limitRules(t, "rate: 10/s, by: user")))
		time.Sleep(5 * time.Minute)
		s.admits(1, 1, "ann")
		must(t, s.Apply(limitRules(t, monthly)))
		s.admits(0, 1, "ann")

		must(t, s.Close())
		time.Sleep(31 * 24 * time.Hour)
		serve(t, dir, monthly).admits(10, 11, "ann")
	})
}

func TestAResetLastsWhetherOrNotTheKeyHasCalledSinceTheStart(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		const limit = "rate: 10/month, by: header.Key"
		s := serve(t, dir, limit)
		for _, key := range []string{"ann", "bob", "cy"} {
			s.admits(10, 10, key)
		}
		must(t, s.Limiter("l").Reset(t.Context(), fingerprint.Of("ann").String()))
		s = s.restart(dir, limit)
		if got := s.spent(fingerprint.Of("bob").String()); got != 10 {
			t.Errorf("by its fingerprint, a restored key has spent %d", got)
		}
		must(t, s.Limiter("l").Reset(t.Context(), fingerprint.Of("bob").String()))
		s = s.restart(dir, limit)
		s.admits(10, 11, "ann")
		s.admits(10, 11, "bob")
		s.admits(0, 1, "cy")
	})
}

func TestAResetReachesTheOtherProcessInAFolder(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		busy := serve(t, dir, monthly)
		busy.admits(10, 11, "ann")
		aSecondLater()
		idle := serve(t, dir, monthly)
		must(t, idle.Limiter("l").Reset(t.Context(), "ann"))
		aSecondLater()
		busy.admits(10, 11, "ann")
	})
}

func TestProcessesThatOverlapLoseNoneOfEachOthersCalls(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		const limit = "rate: 1000/month, by: user"
		old := serve(t, dir, limit)
		time.Sleep(130 * time.Millisecond) // so that their rounds do not meet
		services := []*service{old, serve(t, dir, limit)}
		random, served := rand.New(rand.NewPCG(1, 2)), map[string]int64{}
		for range 300 {
			key := []string{"", "ann", "bob"}[random.IntN(3)]
			services[random.IntN(2)].admits(1, 1, key)
			served[key]++
			time.Sleep(time.Duration(random.IntN(40)) * time.Millisecond)
			synctest.Wait()
		}
		must(t, old.Close())
		aSecondLater()
		check := func(s *service) {
			for _, u := range s.usage("") {
				if u.Spent != served[u.Key] || s.spent(u.Key) != u.Spent {
					t.Errorf("%q was served %d; its usage is %d, and its count %d",
						u.Key, served[u.Key], u.Spent, s.spent(u.Key))
				}
			}
		}
		check(services[1])
		check(services[1].restart(dir, limit))
	})
}

func TestOneDamagedFileLosesNothing(t *testing.T) {
	random := rand.NewChaCha8([32]byte{1})
	const page = 4096
	damages := map[string]func(data []byte) []byte{
		"emptied":     func([]byte) []byte { return nil },
		"cut short":   func(data []byte) []byte { return data[:3*page] },
		"overwritten": func(data []byte) []byte { _, _ = random.Read(data); return data },
		"noise":       func(data []byte) []byte { _, _ = random.Read(data[2*page:]); return data },
		"zeroed":      func(data []byte) []byte { clear(data[2*page:]); return data },
		"one word":    func(data []byte) []byte { return []byte(strings.ReplaceAll(string(data), "user-7", "user-?")) },
	}
	for name, damage := range damages {
		for _, file := range []string{"counts.db", "counts.copy.db"} {
			t.Run(name+"/"+file, func(t *testing.T) {
				inFolder(t, func(t *testing.T, dir string) {
					s := serve(t, dir, monthly)
					for i := range 200 {
						s.admits(3, 3, fmt.Sprint("user-", i))
					}
					must(t, s.Close())
					foldNow(t, dir)
					save(t, dir, file, string(damage([]byte(read(t, dir, file)))))

					s = serve(t, dir, monthly)
					s.admits(7, 10, "user-199")
					aSecondLater()
					if rows := s.usage(""); len(rows) != 200 || rows[0].Spent != 10 || rows[199].Spent != 3 {
						t.Errorf("usage is %v", rows)
					}
					aSecondLater()
					if unread := name == "one word" && file == "counts.copy.db"; !unread {
						s.wantSaid("repaired from the other")
					}
					s.restart(dir, monthly).admits(7, 10, "user-7")
				})
			})
		}
	}
}

func TestWithBothFilesDamagedTrafficGoesOnAndTheLossIsTold(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		s := serve(t, dir, monthly)
		ruin := func() {
			for _, file := range []string{"counts.db", "counts.copy.db", "counts.log", "counts.copy.log"} {
				save(t, dir, file, "junk")
			}
		}
		s.admits(4, 4, "ann")
		aSecondLater()
		ruin()
		aSecondLater()
		s.wantSaid("may be lost")
		s = s.restart(dir, monthly)
		s.admits(6, 10, "ann") // the running process saved its counts again

		must(t, s.Close())
		ruin()
		s = serve(t, dir, monthly)
		s.admits(10, 11, "ann")
		s.wantSaid("may be lost")
		if read(t, dir, "counts.db.damaged") != "junk" {
			t.Error("the damaged file was not kept")
		}
	})
}

func TestACopyThatACrashLeftBehindCatchesUp(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		const limit = "rate: 10/h, by: user"
		s := serve(t, dir, limit)
		s.admits(2, 2, "ann")
		aSecondLater()
		behind := read(t, dir, "counts.copy.db")
		s.admits(2, 2, "ann")
		must(t, s.Close())
		save(t, dir, "counts.copy.db", behind)

		s = serve(t, dir, limit)
		s.admits(1, 1, "bob")
		must(t, s.Close())
		if events := s.said("damaged"); len(events) > 0 {
			t.Errorf("nothing was damaged, but: %v", events)
		}
		must(t, os.Remove(filepath.Join(dir, "counts.db")))
		serve(t, dir, limit).admits(6, 10, "ann")
	})
}

func TestCountsOfALaterFormatAreLeftAlone(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		for _, path := range folder(dir).databases() {
			r, err := openReplica(path, true)
			must(t, err)
			later := tables{tx: r.tx}
			later.put(metaBucket, []byte(formatKey), appendNumber(nil, countsFormat+1))
			must(t, r.commit())
			r.close()
		}
		before := read(t, dir, "counts.db")
		s := serve(t, dir, monthly)
		s.admits(10, 11, "ann")
		aSecondLater()
		s.wantSaid("format 2")
		if read(t, dir, "counts.db") != before {
			t.Error("the file was changed")
		}
	})
}

func TestAKillAtAnyInstantKeepsWhatWasSavedAndSaysSo(t *testing.T) {
	const limit, keys = "rate: 1000000000/month, by: user", 500
	if dir := os.Getenv(dirVariable); dir != "" {
		s := serve(t, dir, limit)
		for {
			for i := range keys {
				s.admits(1, 1, fmt.Sprint(i))
			}
			fmt.Println("stored", s.usage("")[keys-1].Spent) // listing usage makes a round
		}
	}
	dir, random := t.TempDir(), rand.New(rand.NewPCG(1, 2))
	for range 8 {
		w := startWriter(t, dir, "")
		stored := w.acknowledged(t, 2)
		time.Sleep(time.Duration(random.IntN(20_000)) * time.Microsecond) // to vary the instant
		must(t, w.cmd.Process.Kill())
		stored = append(stored, w.acknowledged(t, 1<<30)...)
		_ = w.cmd.Wait()

		var least int64
		_, err := fmt.Sscan(stored[len(stored)-1], &least)
		must(t, err)
		s := serve(t, dir, limit)
		rows := s.usage("")
		for _, u := range rows {
			if count := s.spent(u.Key); len(rows) != keys || u.Spent < least || count < u.Spent || count > u.Spent+1 {
				t.Fatalf("key %s of %d had %d stored; its usage is %d, and its count %d",
					u.Key, len(rows), least, u.Spent, count)
			}
		}
		events, err := s.Journal(t.Context(), "", 1)
		must(t, err)
		if !strings.Contains(events[0].Cause, "its last second may be lost") {
			t.Errorf("the latest event is %+v", events[0])
		}
		must(t, s.Close())
	}
}

const sampleLimit = "rate: 10/month, by: header.Key, show_keys: true, zone: Europe/Paris, notify_at: [50%], " +
	"tiers: {by: plan, rates: {pro: 20/month}}"

// A Box wrote testdata/counts-v1 at the time when synctest's clock starts. Every
// later release must read it, so never edit it: add a folder for a new format.
func TestCountsOfFormat1StillOpen(t *testing.T) {
	inFolder(t, func(t *testing.T, dir string) {
		must(t, os.CopyFS(dir, os.DirFS("testdata/counts-v1")))
		s := serve(t, dir, sampleLimit)
		s.wantUsage("2000-01", "[{bob pro 12} {ann  7}]")
		s.admits(3, 10, "ann")
		aSecondLater()
		if d, err := s.Limiter("l").Peek(t.Context(), "bob"); err != nil || d.Tier != "pro" || d.Remaining != 8 {
			t.Errorf("got %+v, %v", d, err)
		}
		if events := s.said("has spent"); len(events) > 0 {
			t.Errorf("a notice was repeated: %v", events)
		}
	})
}
