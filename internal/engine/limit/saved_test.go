package limit

import (
	"math/rand/v2"
	"strconv"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

func trackedTable(maxKeys int) *Table {
	table := NewTable(maxKeys, func() {})
	table.Track(&Tracker{Identify: fingerprint.Of, Wake: func() {}})
	return table
}

// savedCounts stand for the disk.
type savedCounts map[fingerprint.Sum][]byte

func (s savedCounts) save(table *Table, now int64) (charged int64) {
	d := table.Drain(now)
	for _, count := range d.Counts {
		s[count.ID] = count.State
		if count.State == nil {
			delete(s, count.ID)
		}
	}
	for _, charge := range d.Charges {
		charged += charge.Permits
	}
	return charged
}

func (s savedCounts) restore(t *testing.T, now int64) *Table {
	t.Helper()
	table := trackedTable(1000)
	restorer := table.Restorer(time.LoadLocation)
	for id, state := range s {
		if err := restorer.Restore(id, state, now); err != nil {
			t.Fatal(err)
		}
	}
	table.Drain(now)
	return table
}

func TestATableThatIsSavedAndRestoredDecidesAsOneThatIsNot(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, rule := range []Rule{
		{Kind: TokenBucket}, {Kind: LeakyBucket}, {Kind: LeakyBucket, WarmUp: time.Hour},
		{Kind: FixedWindow}, {Kind: FixedWindow, Monthly: true, Zone: time.UTC},
		{Kind: SlidingWindow}, {Kind: SlidingLog},
	} {
		now := time.Date(2027, 1, 30, 0, 0, 0, 0, time.UTC).UnixNano()
		rule.N, rule.Burst, rule.Per = 20, 20, time.Hour
		spec := NewSpec(rule, now)
		steady, restarted, disk := NewTable(1000, func() {}), trackedTable(1000), savedCounts{}
		var admitted, charged int64
		for step := range 3000 {
			now += random.Int64N(int64(3 * time.Minute))
			name := []string{"", "a", "b"}[random.IntN(3)]
			claim := Claim{Spec: spec, Cost: 1 + random.Int64N(4), MaxWait: time.Duration(random.IntN(2)) * time.Hour}
			var verdicts [2]Verdict
			for i, table := range []*Table{steady, restarted} {
				r := []Reservation{{Table: table, Key: table.Key(name), Name: name, Claim: claim}}
				Take(r, now)
				verdicts[i] = r[0].Verdict
			}
			if verdicts[0] != verdicts[1] {
				t.Fatalf("%+v, step %d: got %+v, want %+v", rule, step, verdicts[1], verdicts[0])
			}
			if verdicts[0].Fits {
				admitted += claim.Cost
			}
			switch random.IntN(20) {
			case 0:
				charged += disk.save(restarted, now)
				restarted = disk.restore(t, now)
			case 1:
				restarted.SetMaxKeys([]int{1000, 100_000}[random.IntN(2)], now)
			}
		}
		if charged += disk.save(restarted, now); charged != admitted {
			t.Errorf("%+v: %d permits were admitted, and %d reported", rule, admitted, charged)
		}
	}
}

func TestTheSavedCountsAreAsBoundedAsTheTable(t *testing.T) {
	const maxKeys, calls = 100, 1000
	spec := NewSpec(Rule{N: 5, Burst: 5, Per: time.Hour}, 0)
	table, disk := trackedTable(maxKeys), savedCounts{}
	var charged int64
	for i := range calls {
		table.Try(table.Key(strconv.Itoa(i)), strconv.Itoa(i), spec, 1, int64(i))
		if i%250 == 249 {
			charged += disk.save(table, int64(i))
		}
	}
	if len(disk) != maxKeys || charged != calls {
		t.Errorf("%d counts are saved, and %d calls were reported", len(disk), charged)
	}
}

func FuzzRestore(f *testing.F) {
	spec := NewSpec(Rule{Kind: SlidingLog, N: 5, Burst: 5, Per: time.Hour}, 0)
	table := trackedTable(10)
	table.Try(table.Key("a"), "a", spec, 2, 1)
	f.Add(table.Drain(1).Counts[0].State)
	f.Fuzz(func(_ *testing.T, state []byte) {
		_ = trackedTable(10).Restorer(time.LoadLocation).Restore(2, state, 1) // it must not panic
	})
}
