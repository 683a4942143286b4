package schedule

import (
	_ "embed" // for zoneNames
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/problem"
)

// zoneNames lists the IANA names, which package time cannot. It serves only to
// correct spellings: a zone newer than the list still loads by its exact name.
//
//go:generate sh -c "unzip -Z1 $GOROOT/lib/time/zoneinfo.zip | grep -vx Factory | LC_ALL=C sort > zones.txt"
//go:embed zones.txt
var zoneNames string

const maxOffset = 14 * time.Hour

var offsetPattern = regexp.MustCompile(`^(?:utc|gmt)? ?([+-])(\d\d?)(?::?([0-5]\d))?$`)

// Zone reads an IANA name in any letter case, or an offset such as UTC+8.
func Zone(text string) (*time.Location, error) {
	clean := tidy(text)
	switch {
	case len(text) > maxText:
		return nil, fmt.Errorf("%.40q... is too long for a time zone", text)
	case clean == "" || clean == "z" || clean == "utc":
		return time.UTC, nil
	case clean == "local" || clean == "localtime":
		return nil, fmt.Errorf("%q would differ from machine to machine: name the zone, such as Europe/Berlin", text)
	}
	if m := offsetPattern.FindStringSubmatch(clean); m != nil {
		offset := time.Duration(number(m[2]))*time.Hour + time.Duration(number(m[3]))*time.Minute
		if offset > maxOffset {
			return nil, fmt.Errorf("%q is further from UTC than any zone", text)
		}
		name := fmt.Sprintf("UTC%s%02d:%02d", m[1], number(m[2]), number(m[3]))
		if m[1] == "-" {
			offset = -offset
		}
		return time.FixedZone(name, int(offset.Seconds())), nil
	}

	clean = strings.ReplaceAll(strings.ReplaceAll(clean, " / ", "/"), " ", "_")
	names := strings.Fields(zoneNames)
	name := strings.TrimSpace(text)
	listed := slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, clean) })
	if listed >= 0 {
		name = names[listed]
	}
	zone, err := time.LoadLocation(name)
	switch {
	case err == nil:
		return zone, nil
	case listed >= 0:
		return nil, fmt.Errorf("this machine has no data for the time zone %q: install tzdata, or import time/tzdata", name)
	}
	return nil, fmt.Errorf("there is no time zone %q%s", text, suggestZone(clean, names))
}

func suggestZone(clean string, names []string) string {
	for _, name := range names {
		if strings.EqualFold(path.Base(name), path.Base(clean)) {
			return fmt.Sprintf("; did you mean %q?", name)
		}
	}
	if !strings.Contains(clean, "/") {
		return ": write an IANA name such as America/Chicago, since one abbreviation can stand for several zones"
	}
	// Short names such as "NZ" are near to, or inside, nearly anything.
	names = slices.DeleteFunc(names, func(n string) bool { return !strings.Contains(n, "/") })
	if hint := problem.Suggest(clean, slices.Values(names)); hint != "" {
		return hint
	}
	return ": write an IANA name such as Asia/Shanghai"
}

// firstInstantAt returns the first instant at which the zone's clocks read wall
// or later. A wall-clock time is passed as the UTC time with the same digits.
func firstInstantAt(wall time.Time, zone *time.Location) time.Time {
	early, late := candidates(wall, zone)
	switch {
	case reads(early, wall):
		return early
	case reads(late, wall):
		return late
	}
	jump, _ := early.ZoneBounds()
	return jump
}

// candidates returns the instants that wall would be under the offsets of a
// day before and a day after. They differ only near a change of the clocks.
func candidates(wall time.Time, zone *time.Location) (early, late time.Time) {
	return wall.Add(-offsetAt(wall.Add(-day).In(zone))).In(zone), wall.Add(-offsetAt(wall.Add(day).In(zone))).In(zone)
}

func reads(t, wall time.Time) bool { return t.Add(offsetAt(t)).Equal(wall) }

func offsetAt(t time.Time) time.Duration {
	_, seconds := t.Zone()
	return time.Duration(seconds) * time.Second
}
