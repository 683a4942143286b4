// Package usage records what each key spends in a day or a month, for billing and for notices.
//
// It is apart from the counts that a limit enforces: it includes calls at an unlimited rate and
// those admitted without Redis, it outlasts its period, and a reset leaves it as it is.
package usage

import (
	"fmt"
	"strings"
	"time"
)

// Besides the present period, this many are kept.
const (
	keptMonths = 13
	keptDays   = 35
)

// A Calendar divides time into the days or the months of a zone.
type Calendar struct {
	Monthly bool
	Zone    *time.Location
}

// A Period is one day or one month.
type Period struct {
	// Name is as in "2027-01" or "2027-01-31".
	Name string
	// Ends is about when it is over, and Expires when it need be kept no longer. Both err on the late side.
	Ends, Expires time.Time
}

// Unit is "day" or "month".
func (c Calendar) Unit() string {
	if c.Monthly {
		return "month"
	}
	return "day"
}

func (c Calendar) layout() string {
	if c.Monthly {
		return "2006-01"
	}
	return time.DateOnly
}

// date returns the first day of an instant's period, as its midnight in UTC.
func (c Calendar) date(at int64) time.Time {
	year, month, day := time.Unix(0, at).In(c.Zone).Date()
	if c.Monthly {
		day = 1
	}
	return time.Date(year, month, day, 0, 0, 0, 0, time.UTC)
}

func (c Calendar) add(date time.Time, periods int) time.Time {
	if c.Monthly {
		return date.AddDate(0, periods, 0)
	}
	return date.AddDate(0, 0, periods)
}

func (c Calendar) kept() int {
	if c.Monthly {
		return keptMonths
	}
	return keptDays
}

// At returns the period that holds an instant.
func (c Calendar) At(at int64) Period {
	const zones = 13 * time.Hour // no zone is further behind UTC
	date := c.date(at)
	return Period{
		Name: date.Format(c.layout()), Ends: c.add(date, 1).Add(zones), Expires: c.add(date, c.kept()+1).Add(zones),
	}
}

// Find returns the name of the period that a person asks for: "current" or nothing, "previous", or a date.
func (c Calendar) Find(text string, now int64) (string, error) {
	present := c.date(now)
	name := func(date time.Time) string { return date.Format(c.layout()) }
	text = strings.ToLower(strings.TrimSpace(text))
	switch text {
	case "", "current":
		return name(present), nil
	case "previous":
		return name(c.add(present, -1)), nil
	}
	unit, layout := c.Unit(), "2006-1-2"
	if c.Monthly {
		layout = "2006-1"
	}
	date, err := time.Parse(layout, strings.NewReplacer("/", "-", ".", "-").Replace(text))
	oldest := c.add(present, -c.kept())
	switch {
	case err != nil:
		return "", fmt.Errorf("the limit counts by the %s: give current, previous, or one such as %s",
			unit, name(present))
	case date.After(present):
		return "", fmt.Errorf("%s has not begun: the present %s is %s", name(date), unit, name(present))
	case date.Before(oldest):
		return "", fmt.Errorf("%s is no longer kept: the oldest %s is %s", name(date), unit, name(oldest))
	}
	return name(date), nil
}
