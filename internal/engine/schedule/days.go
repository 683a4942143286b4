package schedule

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/problem"
)

// weekdays has one bit for each time.Weekday.
type weekdays uint8

const (
	everyDay weekdays = 1<<7 - 1
	weekend  weekdays = 1<<time.Saturday | 1<<time.Sunday
)

func (w weekdays) has(d time.Weekday) bool { return w&(1<<d) != 0 }

// parseDays reads names ("Mon", "tuesday"), ranges ("fri-mon"), "weekdays" and
// "weekends". An item may hold several. No items mean every day.
func parseDays(items []string) (weekdays, error) {
	if len(items) == 0 {
		return everyDay, nil
	}
	joins := strings.NewReplacer(" - ", "-", " to ", "-", "..", "-", " and ", " ", ",", " ", ";", " ", "/", " ")
	var days weekdays
	for _, item := range items {
		words := strings.Fields(joins.Replace(tidy(item)))
		if len(words) == 0 {
			return 0, fmt.Errorf("%q is not a day: write one such as mon", item)
		}
		for _, word := range words {
			more, err := parseDayWord(word)
			if err != nil {
				return 0, err
			}
			days |= more
		}
	}
	return days, nil
}

func parseDayWord(word string) (days weekdays, err error) {
	switch word {
	case "weekday", "weekdays":
		return everyDay &^ weekend, nil
	case "weekend", "weekends":
		return weekend, nil
	case "daily", "all":
		return everyDay, nil
	}
	from, to, isRange := strings.Cut(word, "-")
	if !isRange {
		to = from
	}
	first, ok := dayNamed(from)
	if !ok {
		return 0, notADay(from)
	}
	last, ok := dayNamed(to)
	if !ok {
		return 0, notADay(to)
	}
	for d := first; d != last; d = (d + 1) % 7 {
		days |= 1 << d
	}
	return days | 1<<last, nil
}

// dayNamed takes a day's name, its plural, or two letters or more of its start.
func dayNamed(word string) (time.Weekday, bool) {
	word = strings.TrimSuffix(word, ".")
	for d := time.Sunday; d <= time.Saturday; d++ {
		if len(word) >= 2 && strings.HasPrefix(strings.ToLower(d.String())+"s", word) {
			return d, true
		}
	}
	return time.Wednesday, word == "weds"
}

func notADay(word string) error {
	if word != "" && strings.Trim(word, "0123456789") == "" {
		return fmt.Errorf("%.40q could count from Sunday or from Monday: write the day's name, such as mon", word)
	}
	names := []string{"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}
	if hint := problem.Suggest(word, slices.Values(names)); hint != "" {
		return fmt.Errorf("%.40q is not a day%s", word, hint)
	}
	return fmt.Errorf("%.40q is not a day: write mon, tue, wed, thu, fri, sat or sun", word)
}
