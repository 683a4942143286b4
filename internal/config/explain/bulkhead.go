package explain

import (
	"fmt"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/bulkhead"
	"github.com/fusebox/fusebox/internal/units"
)

func (s *sentences) bulkhead(b fusebox.Bulkhead, ofVisits bool) {
	if b.Max == fusebox.Auto {
		s.addf("Finds from their latency how many calls can run at once. %s", queue(b, ofVisits))
	} else {
		s.addf("Runs at most %s at once. %s", units.FormatCount(b.Max, "call"), queue(b, ofVisits))
	}
	if b.By != "" {
		s.addf("Within a priority, shares the slots fairly between the values of %s.", b.By)
	}
	s.showKeys(b.ShowKeys)
	if b.MaxPerKey > 0 {
		s.addf("%s", perKey(b))
	}
}

func perKey(b fusebox.Bulkhead) string {
	where, excess := "in each instance", "at once"
	if b.PerKeyScope == fusebox.ScopeFleet {
		where = "across the fleet, or in each instance while Redis is unavailable"
	}
	if b.MaxWait != nil && *b.MaxWait > 0 && (b.Queue == nil || *b.Queue > 0) {
		excess = "after waiting for up to " + formatDuration(*b.MaxWait)
	}
	return fmt.Sprintf("One value may have %s running %s; more are limited %s.", units.FormatCount(b.MaxPerKey, "call"), where, excess)
}

// hasQueue reports whether calls may wait for a slot.
func hasQueue(b fusebox.Bulkhead, ofVisits bool) bool {
	if b.Queue != nil && *b.Queue == 0 || b.MaxWait != nil && *b.MaxWait == 0 {
		return false
	}
	return b.Queue != nil || b.MaxWait != nil || b.Max == fusebox.Auto || b.By != "" || ofVisits
}

func queue(b fusebox.Bulkhead, ofVisits bool) string {
	if !hasQueue(b, ofVisits) {
		return "More are refused at once."
	}
	room, wait := bulkhead.DefaultQueue, "until the caller gives up"
	if b.Queue != nil {
		room = *b.Queue
	}
	switch {
	case b.MaxWait != nil:
		wait = "for up to " + formatDuration(*b.MaxWait)
	case b.Max == fusebox.Auto || b.By != "" && b.Queue == nil:
		wait = "for a time that follows the latency"
	case b.Queue == nil:
		wait = "for up to 1s, or 10s in the middle of a visit"
	}
	return fmt.Sprintf("Up to %s more can wait %s; higher priorities go first.", units.FormatNumber(room), wait)
}
