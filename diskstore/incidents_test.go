package diskstore

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

func keeperIn(t *testing.T, dir string) store.IncidentKeeper {
	t.Helper()
	s, _ := start(t, dir)
	return keeperOf(t, s)
}

func keeperOf(t *testing.T, s store.Store) store.IncidentKeeper {
	t.Helper()
	keeper, ok := s.(store.IncidentKeeper)
	if !ok {
		t.Fatal("a state folder keeps no incidents")
	}
	return keeper
}

// saveRecords saves a record of about 2 kB for each key from first to last. Each starts with the version.
func saveRecords(t *testing.T, keeper store.IncidentKeeper, first, last int, version string) {
	t.Helper()
	var records []store.Incident
	for i := first; i <= last; i++ {
		data := fmt.Appendf(nil, "%q", version+strings.Repeat(".", 2000))
		records = append(records, store.Incident{Key: fmt.Sprint(i), Data: data})
	}
	must(t, keeper.SaveIncidents(t.Context(), records))
}

func incidentsFile(t *testing.T, dir string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, incidentsName))
	must(t, err)
	return string(data)
}

func TestCompactingIncidentsKeepsTheLatestOfEachAndDropsThoseOver30DaysOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		for i, old := range []struct {
			version string
			days    int
		}{{"expired", 2}, {"kept", 29}} {
			s, _ := start(t, dir)
			saveRecords(t, keeperOf(t, s), 1000+i, 1000+i, old.version)
			must(t, s.Close()) // or it would poll all month
			time.Sleep(time.Duration(old.days) * 24 * time.Hour)
		}
		keeper := keeperIn(t, dir)
		for i := range 50 {
			saveRecords(t, keeper, 1, 100, fmt.Sprint("save ", i))
		}
		if file := incidentsFile(t, dir); len(file) > compactEvery || strings.Contains(file, "expired") {
			t.Errorf("after 10 MB of saves, the file has %d bytes, or what has expired", len(file))
		}
		records, _, err := keeper.Incidents(t.Context(), time.Time{})
		must(t, err)
		if len(records) != 101 || !strings.HasPrefix(string(records[100].Data), `"kept`) {
			t.Fatalf("there are %d records", len(records))
		}
		for _, r := range records[:100] {
			if !strings.HasPrefix(string(r.Data), `"save 49.`) {
				t.Fatalf("%s is %.10s", r.Key, r.Data)
			}
		}
	})
}

func TestAFolderFullOfIncidentsForgetsTheOldest(t *testing.T) {
	dir := t.TempDir()
	keeper := keeperIn(t, dir)
	saveRecords(t, keeper, 1, maxIncidents+500, "")
	records, _, err := keeper.Incidents(t.Context(), time.Time{})
	must(t, err)
	lines := strings.Count(incidentsFile(t, dir), "\n")
	if len(records) != maxIncidents || lines != maxIncidents || records[maxIncidents-1].Key != "501" {
		t.Errorf("there are %d records in %d lines", len(records), lines)
	}
}

func TestAnIncidentsLineCutShortByACrashLosesNoOther(t *testing.T) {
	dir := t.TempDir()
	keeper := keeperIn(t, dir)
	saveRecords(t, keeper, 1, 2, "")
	must(t, os.Truncate(filepath.Join(dir, incidentsName), int64(len(incidentsFile(t, dir))-100)))
	saveRecords(t, keeper, 3, 3, "")
	records, _, err := keeper.Incidents(t.Context(), time.Time{})
	must(t, err)
	if len(records) != 2 || records[0].Key != "3" || records[1].Key != "1" {
		t.Errorf("there are %d records", len(records))
	}
}

// A dashboard asks every two seconds.
func TestCatchingUpWithIncidentsReadsOnlyTheEndOfTheFile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		keeper := keeperIn(t, t.TempDir())
		saveRecords(t, keeper, 1, 1500, "")
		time.Sleep(time.Second)
		since := time.Now()
		saveRecords(t, keeper, 1, 50, "")

		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		records, _, err := keeper.Incidents(t.Context(), since)
		runtime.ReadMemStats(&after)
		must(t, err)
		if kB := (after.TotalAlloc - before.TotalAlloc) >> 10; len(records) != 50 || kB > 1000 {
			t.Errorf("it took %d kB to read %d records", kB, len(records))
		}
	})
}

func TestAnIncidentSavedUnderAWrongClockLosesNoOther(t *testing.T) {
	dir := t.TempDir()
	keeper := keeperIn(t, dir)
	saveRecords(t, keeper, 1, 1, "kept")
	const wrong = `{"key": "2", "saved": "1970-01-01T00:00:09Z", "incident": {}}` + "\n"
	must(t, os.WriteFile(filepath.Join(dir, incidentsName), []byte(incidentsFile(t, dir)+wrong), fileMode))
	for range 25 {
		saveRecords(t, keeper, 101, 200, "")
	}
	if file := incidentsFile(t, dir); len(file) > compactEvery || !strings.Contains(file, "kept") {
		t.Errorf("the file of %d bytes was not compacted, or has lost a record", len(file))
	}
}
