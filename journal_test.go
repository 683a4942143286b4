package fusebox_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
)

// entries returns the newest n entries of one name, or of all.
func (r *rig) entries(name string, n int) []fusebox.Event {
	r.t.Helper()
	synctest.Wait()
	events, err := r.Journal(r.t.Context(), name, n)
	must(r.t, err)
	return events
}

// entriesSaying returns the entries whose cause has the text.
func (r *rig) entriesSaying(text string) []fusebox.Event {
	r.t.Helper()
	return slices.DeleteFunc(r.entries("", 100), func(e fusebox.Event) bool { return !strings.Contains(e.Cause, text) })
}

func onDisk(t *testing.T, dir, yaml string) *rig {
	t.Helper()
	store, err := diskstore.Open(dir)
	must(t, err)
	return newRig(t, yaml, fusebox.Options{Store: store, Instance: "web/1"})
}

// withAndWithoutAStore runs a test in fake time, on both kinds of journal.
func withAndWithoutAStore(t *testing.T, yaml string, test func(t *testing.T, r *rig)) {
	t.Helper()
	story(t, yaml, test)
	synctest.Test(t, func(t *testing.T) { test(t, onDisk(t, t.TempDir(), yaml)) })
}

func outline(events []fusebox.Event) string {
	var lines []string
	for _, e := range events {
		lines = append(lines, string(e.To))
	}
	return strings.Join(lines, " ")
}

func TestFailedTrialsAreCountedByTheIncidentAndNotJournalled(t *testing.T) {
	const yaml = "guards: {pay: {breaker: {consecutive: 1, open_for: 1s, max_open_for: 1s, trials: 1}}}"
	failFor := func(r *rig, trials int) {
		for range trials + 1 {
			passes(r.Guard("pay"), 1, fail)
			time.Sleep(2 * time.Second)
		}
	}
	withAndWithoutAStore(t, yaml, func(t *testing.T, r *rig) {
		failFor(r, 100)
		equal(t, outline(r.entries("pay", 10)), "open")
		contains(t, r.incidents()[0].Cause, "100 trials failed")
		equal(t, len(r.seen(fusebox.KindBreaker)), 201)

		passes(r.Guard("pay"), 1, succeed)
		failFor(r, 3)
		equal(t, outline(r.entries("", 10)), "open closed open")
	})
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := onDisk(t, dir, yaml)
		failFor(r, 7)
		must(t, r.Close())
		r = onDisk(t, dir, yaml)
		equal(t, outline(r.entries("", 10)), "open")
		contains(t, r.incidents()[0].States[0].Cause, "7 trials failed")
	})
}

func TestAFlappingBreakerIsOneIncidentAndLeavesTheRestOfTheJournal(t *testing.T) {
	const yaml = "guards: {pay: {breaker: {consecutive: 1, open_for: 1s, max_open_for: 1s, trials: 1}}}"
	withAndWithoutAStore(t, yaml, func(t *testing.T, r *rig) {
		r.NoteReload("before the flood")
		for range 140 {
			passes(r.Guard("pay"), 1, fail)
			time.Sleep(2 * time.Second)
			passes(r.Guard("pay"), 1, succeed)
		}
		events := r.entries("", 1000)
		equal(t, len(events), 42)
		contains(t, events[0].Cause, "too often")
		equal(t, outline(events[1:3]), "closed open")
		equal(t, len(r.incidents()), 1)
		equal(t, r.incidents()[0].Affected, 140)
	})
}

func TestAFloodOfKeysLeavesTheRestOfTheJournal(t *testing.T) {
	withAndWithoutAStore(t, "guards: {g: {breaker: {by: tenant, consecutive: 1}}}", func(t *testing.T, r *rig) {
		r.NoteReload("before the flood")
		for i := range 300 {
			passes(r.Guard("g").By("tenant", fmt.Sprint(i)), 1, fail)
		}
		events := r.entries("", 100)
		equal(t, len(events), 22)
		contains(t, events[0].Cause, "too many keys to list")
		equal(t, r.incidents()[0].Affected, 300)
		equal(t, events[21].Cause, "before the flood")
		equal(t, len(r.seen(fusebox.KindBreaker)), 300)

		time.Sleep(6 * time.Minute)
		passes(r.Guard("g").By("tenant", "later"), 1, fail)
		equal(t, r.entries("", 1)[0].Key, "later")
	})
}

func TestAFloodOfQuotaNoticesLeavesTheRestOfTheJournal(t *testing.T) {
	withAndWithoutAStore(t, "limits: {plan: {rate: 1/month, notify_at: [100%]}}", func(t *testing.T, r *rig) {
		r.NoteReload("before the flood")
		for i := range 1500 {
			r.Limiter("plan").Allow(fmt.Sprint(i))
		}
		time.Sleep(time.Second)
		equal(t, len(r.seen(fusebox.KindQuota)), 1500)
		events := r.entries("", 502)
		contains(t, events[0].Cause, "too many keys to list")
		equal(t, events[501].Cause, "before the flood")
	})
}

func TestALocalOverrideIsJournalledWithItsInstance(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := onDisk(t, dir, "switches: {a: {}, b: {}}")
		r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "a", State: fusebox.Off, Local: true})
		equal(t, len(r.entriesSaying("held off by an override on web/1 only")), 2)

		stored := r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "b", State: fusebox.Off})
		stored.Local = true
		must(t, r.Undo(t.Context(), stored))
		equal(t, len(r.entriesSaying("undone on web/1 only")), 1)
		must(t, r.Close())
		time.Sleep(3 * time.Hour)
		equal(t, len(onDisk(t, dir, "switches: {b: {}}").entriesSaying("ran out")), 1) // a local undo did not end it
	})
}

func TestWhatHappenedWhileNothingRanIsJournalledOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		r := onDisk(t, dir, "{switches: {a: {}, b: {}}, guards: {g: {}, h: {}}}")
		held := r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "a", State: fusebox.Off})
		must(t, r.Undo(t.Context(), r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "g", State: fusebox.Open})))
		must(t, r.Close())
		time.Sleep(3 * time.Hour)
		for range 2 {
			r = onDisk(t, dir, "switches: {a: {}, b: {state: off}}")
			ended := r.entriesSaying("ran out")
			equal(t, len(ended), 1)
			equal(t, ended[0].Time.Equal(held.Until), true)
			equal(t, outline(r.entries("a", 9)), "on  off ")
			equal(t, outline(r.entries("b", 9)), "off")
			equal(t, len(r.entriesSaying("killed")), 0)
			must(t, r.Close())
			time.Sleep(time.Minute)
		}
	})
}

func TestASwitchThatChangesAtTheInstantOfTheStartIsJournalledOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 { // the start reads the journal before or after the change is written
			r := onDisk(t, t.TempDir(), "switches: {a: {}}")
			r.hold(fusebox.Override{Kind: fusebox.KindSwitch, Name: "a", State: fusebox.Off})
			equal(t, outline(r.entries("a", 9)), "off ")
			must(t, r.Close())
		}
	})
}

func TestAProcessThatDiedIsJournalledByTheNext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, crashed := t.TempDir(), t.TempDir()
		onDisk(t, dir, "guards: {g: {}}")
		equal(t, len(onDisk(t, dir, "guards: {g: {}}").entries("", 9)), 0)
		must(t, os.CopyFS(crashed, os.DirFS(dir))) // the same files, and no locks
		for range 2 {
			equal(t, len(onDisk(t, crashed, "guards: {g: {}}").entriesSaying(`"web/1" stopped without closing`)), 2)
		}
	})
}

func TestAnOverrideWhoseGuardIsRenamedCoversNothing(t *testing.T) {
	story(t, "guards: {pay: {}}", func(t *testing.T, r *rig) {
		o := r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open})
		r.reload("guards: {payment: {}}")
		equal(t, r.Status().Overrides[0].NoRules, true)
		contains(t, r.logged(), `level=WARN msg="fusebox: override" name=pay cause="breaker override (held open) covers nothing`)
		r.reload("guards: {pay: {}}")
		equal(t, r.Status().Overrides[0].NoRules, false)
		r.reload("guards: {payment: {}}")
		must(t, r.Undo(t.Context(), o))
	})
}

func TestAReasonIsMeasuredInCharacters(t *testing.T) {
	story(t, "guards: {pay: {}}", func(t *testing.T, r *rig) {
		o := r.hold(fusebox.Override{Kind: fusebox.KindBreaker, Name: "pay", State: fusebox.Open, Reason: strings.Repeat("障", 1000)})
		o.Reason += "障害"
		contains(t, r.Undo(t.Context(), o).Error(), "shorten the reason by 2 of its 1002 characters")
	})
}

func TestAReloadJournalsEachValueSoThatItCanBeUndone(t *testing.T) {
	const before = `
limits: {l: {rate: 5/s, burst: 5, by: header.X-Key, overrides: {sk_7: 1/s}}}
guards:
  g: {bulkhead: {max: auto}, retry: {budget: none}, breaker: {failure_ratio: 12.5%}, limits: [l]}
  h: {timeout: 2s, breaker: {failure_ratio: 50%}}`
	story(t, before, func(t *testing.T, r *rig) {
		original := r.Rules()
		r.reload(`
limits: {l: {rate: 9/s, burst: 5, by: header.X-Key}}
guards: {h: {breaker: {failure_ratio: 20%}}}`)
		changes := r.entries("", 1)[0].Changes
		contains(t, fmt.Sprint(changes), "limits.l.rate: 5/s -> 9/s", "guards.h.timeout: 2s -> (none)", "guards.h.breaker.failure_ratio: 50% -> 20%", "limits.l.overrides: {fp:")
		equal(t, strings.Contains(fmt.Sprint(changes)+r.logged(), "sk_7"), false)
		equal(t, changes[2].Path, "guards.g")
		restored := parse(t, fmt.Sprintf("{limits: {l: {rate: %s, burst: 5, by: header.X-Key, overrides: %s}}, guards: {g: %s, h: {timeout: 2s, breaker: {failure_ratio: 50%%}}}}",
			changes[1].Before, changes[0].Before, changes[2].Before))
		equal(t, fmt.Sprint(original.Changes(restored)), "[]")
	})
}

func TestAHugeReloadIsABoundedEntry(t *testing.T) {
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		many := fusebox.Rules{Guards: map[string]fusebox.Policy{"g": {}}}
		for i := range 5000 {
			many.Guards[fmt.Sprint(i)] = fusebox.Policy{Timeout: time.Second}
		}
		must(t, r.Apply(many))
		e := r.seen(fusebox.KindReload)[0]
		within(t, len(e.Changes), 100, 1000)
		contains(t, e.Cause, fmt.Sprint(5000-len(e.Changes), " more values"))
	})
}

func TestASectionsChangesAreJournalledWithoutSecrets(t *testing.T) {
	type upstream struct {
		URLs    []string          `json:"urls"`
		Headers map[string]string `json:"headers,omitempty"`
	}
	story(t, "guards: {g: {}}", func(t *testing.T, r *rig) {
		for _, secret := range []string{"hunter1", "hunter1", "hunter2"} {
			r.NoteSection("proxy", upstream{[]string{"http://u:" + secret + "@a/?k=" + secret}, map[string]string{"X-Key": secret}})
		}
		reloads := r.seen(fusebox.KindReload)
		equal(t, len(reloads), 1)
		equal(t, fmt.Sprint(reloads[0].Changes), `[proxy.headers.X-Key: (hidden) -> (hidden) proxy.urls: ["http://a/ (rest hidden)"] -> ["http://a/ (rest hidden)"]]`)
	})
}
