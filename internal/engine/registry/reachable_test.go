package registry

import (
	"runtime"
	"slices"
	"testing"
)

func TestAReachableForgetsOnlyWhatNothingElseHolds(t *testing.T) {
	var set Reachable[string]
	kept := new("kept")
	set.Add(kept)
	set.Add(kept)
	for range 100 {
		set.Add(new("garbage"))
	}
	runtime.GC()
	if got := slices.Collect(set.All()); !slices.Equal(got, []*string{kept}) || len(set.members) != 1 {
		t.Errorf("it lists %d members, and holds %d", len(got), len(set.members))
	}
}
