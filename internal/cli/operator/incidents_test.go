package operator

import (
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

// lastNight has a hang whose last bad call was minutes ago, and an outage that has ended.
func lastNight() adminapi.Incidents {
	at := func(minute, second int) time.Time { return time.Date(2027, 11, 11, 3, minute, second, 0, time.UTC) }
	return adminapi.Incidents{Time: at(14, 0), Total: 3, Incidents: []fusebox.Incident{{
		ID: "hang0001", Kind: fusebox.IncidentOfUpstream, Name: "api", Start: at(10, 0), LastBad: at(10, 20),
		State: fusebox.NoResponse, Severity: fusebox.SeverityCritical, Cause: "no call returns",
		Affected: 200, Counts: fusebox.IncidentCounts{Stuck: 200, Slow: 3}, Instances: []string{"web-2"},
	}, {
		ID: "open0001", Kind: fusebox.IncidentOfGuard, Name: "pay", Start: at(0, 0), LastBad: at(0, 45), End: at(0, 45),
		State: fusebox.Recovered, Severity: fusebox.SeverityCritical, Cause: "60% failed", Error: "refused\nby <bank>",
		Affected: 90, Counts: fusebox.IncidentCounts{Success: 2, Failure: 20, Open: 70},
		Instances: []string{"web-1", "web-2"}, Effects: []fusebox.IncidentEffect{{Kind: "switch", Name: "reviews"}},
		States: []fusebox.IncidentState{
			{Time: at(0, 0), State: fusebox.Failing, Cause: "9 failed"},
			{Time: at(0, 5), State: fusebox.Open, Cause: "60% failed"},
		},
		Actions: []fusebox.IncidentAction{{Time: at(0, 3), Kind: fusebox.KindOverride, Name: "pay", Text: "by @ann"}},
		Keys:    []fusebox.IncidentKey{{Label: "tenant", Key: "a|b", Count: 60}, {Label: "tenant", Count: 30}},
	}}}
}

func TestTheListOfIncidentsCountsStuckCallsAndNoIdleTime(t *testing.T) {
	var got []string
	for line := range strings.Lines(IncidentsText(lastNight())) {
		got = append(got, strings.Join(strings.Fields(line), " "))
	}
	const want = `INCIDENT BEGAN (UTC) LASTED ABOUT AFFECTED SEVERITY STATE SEEN ON CAUSE
hang0001 2027-11-11 03:10:00 20s so far upstream api 200 (200 stuck), and 3 slow critical no response web-2 no call returns
open0001 2027-11-11 03:00:00 45s guard pay 90 critical recovered web-1, web-2 60% failed
and 1 more, which fusebox incidents lists`
	if text := strings.Join(got, "\n"); text != want {
		t.Errorf("got\n%s", text)
	}
}

func TestAPostMortemIsInOrderAndKeepsUsersTextAsText(t *testing.T) {
	const want = `# Incident open0001: guard "pay", open

- **Began:** 2027-11-11 03:00:00 UTC
- **Ended:** 2027-11-11 03:00:45 UTC
- **Lasted:** 45s
- **State:** recovered
- **Severity:** critical
- **Calls affected:** 90
- **Cause:** 60% failed
- **Sample error:** refused by \<bank\>
- **Seen on:** web-1, web-2
- **Also affected:** switch reviews

## Timeline

| Time | What | Detail |
|---|---|---|
| 2027-11-11 03:00:00 UTC | failing | 9 failed |
| 2027-11-11 03:00:03 UTC | override pay | by \@ann |
| 2027-11-11 03:00:05 UTC | open | 60% failed |
| 2027-11-11 03:00:45 UTC | last bad call | recovered |

## Calls

| Outcome | Calls |
|---|---|
| succeeded | 2 |
| failed | 20 |
| rejected: open | 70 |

## Most affected

| Label | Key | Calls, at least |
|---|---|---|
| tenant | a\|b | 60 |
| tenant | (none) | 30 |
`
	all := lastNight()
	if got := IncidentMarkdown(&all.Incidents[1], all.Time); got != want {
		t.Errorf("got\n%s", got)
	}
}
