package units

import (
	"strings"
	"testing"
	"time"
)

func TestDurationsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "200ms": 200 * time.Millisecond, "1h30m": 90 * time.Minute, "1h 30 min": 90 * time.Minute,
		"2d": 2 * Day, "1.5 Hours": 90 * time.Minute, " 5S ": 5 * time.Second, "7µs": 7 * time.Microsecond, ".5s": time.Second / 2,
	} {
		if got, err := ParseDuration(text); got != want || err != nil {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"30": "write 30ms, 30s or 30m", "-1s": "negative", "": "not a duration", "s": "not a duration", "NaN": "not a duration",
		"5 parsecs": "not a duration", "1h30": "not a duration", "300y": "under 290 years", "200y200y": "under 290 years",
	} {
		if _, err := ParseDuration(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v; want %q", text, err, want)
		}
	}
}

func TestRatiosAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]float64{"50%": 0.5, "0.5": 0.5, "12.5 %": 0.125, "1": 1, "100%": 1} {
		if got, err := ParseRatio(text); got != want || err != nil {
			t.Errorf("%q = %v, %v; want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{"50": "write 50%", "101%": "at most 100%", "-1": "not a ratio", "NaN": "not a ratio"} {
		if _, err := ParseRatio(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v; want %q", text, err, want)
		}
	}
}

func FuzzDurationsReadBackAsWritten(f *testing.F) {
	for _, seed := range []string{"1h30m", "2d", "1.5 hours", "10m0s", "100000h1ns", "59.999999999s"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if d, err := ParseDuration(text); err == nil {
			if again, err := ParseDuration(FormatDuration(d)); d < 0 || again != d {
				t.Errorf("%q is %v, written %q, read back as %v, %v", text, d, FormatDuration(d), again, err)
			}
		}
	})
}
