package problem

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestOnlyNearNamesAreSuggested(t *testing.T) {
	known := slices.Values([]string{"payment", "payment-backup", "inventory", "timeout"})
	for word, want := range map[string]string{
		"paymnet": `; did you mean "payment"?`, "Inventory": `; did you mean "inventory"?`,
		"backup": `; did you mean "payment-backup"?`, "timeout_ms": `; did you mean "timeout"?`, "zebra": "",
	} {
		if got := Suggest(word, known); got != want {
			t.Errorf("%q: %q, want %q", word, got, want)
		}
	}
}

func TestSuggestionsStopWhenTheyWouldTakeLong(t *testing.T) {
	suggested := func(prefix string) int {
		names := make([]string, 10_000)
		for i := range names {
			names[i] = fmt.Sprint(prefix, i)
		}
		var l List
		for range 10 {
			l.AddUnknown(nil, "limit", prefix+"x", slices.Values(names))
		}
		return strings.Count(l.Error(), "did you mean")
	}
	if usual, long := suggested("per-customer-"), suggested(strings.Repeat("a", 190)); usual != 10 || long != 0 {
		t.Errorf("%d suggestions among usual names and %d among long ones, want 10 and 0", usual, long)
	}
}
