package explain_test

import (
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/explain"
)

func TestShorteningALongPeriodGetsAWarning(t *testing.T) {
	month := fusebox.Rate{N: 1000, Per: 30 * 24 * time.Hour, Monthly: true}
	minute, second := fusebox.Rate{N: 10, Per: time.Minute}, fusebox.Rate{N: 10, Per: time.Second}
	rules := func(rate fusebox.Rate) fusebox.Rules {
		tiers := &fusebox.Tiers{Rates: map[string]fusebox.Rate{"pro": rate}}
		return fusebox.Rules{Limits: map[string]fusebox.Limit{"plan": {Rate: rate, Tiers: tiers}}}
	}
	warnings := explain.ChangeWarnings(rules(month), rules(second))
	if len(warnings) != 2 || !strings.Contains(warnings[0].Message, "shorter than that of 1000/month") {
		t.Errorf("got %v", warnings)
	}
	for _, change := range [][2]fusebox.Rate{{month, month}, {second, month}, {minute, second}, {{}, second}} {
		if warnings := explain.ChangeWarnings(rules(change[0]), rules(change[1])); len(warnings) > 0 {
			t.Errorf("from %v to %v: %v", change[0], change[1], warnings)
		}
	}
}
