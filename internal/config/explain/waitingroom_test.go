package explain_test

import (
	"strings"
	"testing"

	"github.com/fusebox/fusebox/internal/config/explain"
)

func TestAWaitingRoomWithoutABulkheadIsToldThatItNeedsOne(t *testing.T) {
	for keys, want := range map[string]bool{"": true, ", bulkhead: {max: auto}": false} {
		policy := resolved(t, "guards: {g: {waiting_room: {}"+keys+"}}").Rules.Guards["g"]
		if got := strings.Join(explain.Guard(policy), " "); strings.Contains(got, "nobody ever waits") != want {
			t.Errorf("got %s", got)
		}
	}
}
