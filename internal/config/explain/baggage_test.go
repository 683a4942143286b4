package explain_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/config/explain"
)

func TestBaggageInWords(t *testing.T) {
	const rule = "guards: {g: {propagate: true, inherit_from: [10.0.0.0/8, '::1']}}"
	got := strings.Join(explain.Guard(resolved(t, rule).Rules.Guards["g"]), " ")
	if !strings.Contains(got, "if the caller is in 10.0.0.0/8 or ::1. Sends each call's priority") {
		t.Errorf("got %s", got)
	}
}

func TestInheritFromGetsAReminderAndWarningsWhereItIsUnsafeOrIdle(t *testing.T) {
	for ranges, want := range map[string]string{"10.0.0.0/8": "", "0.0.0.0/0": "whoever can connect", "10.9.0.7": "trusted_proxies too"} {
		file := resolved(t, "guards: {g: {inherit_from: "+ranges+"}}\n"+
			"proxy: {trusted_proxies: 10.9.0.0/16, upstreams: {u: {url: 'http://app', guard: g}}, routes: [{match: /, to: u}]}")
		warnings := explain.Warnings(file.Rules, file.Proxy, time.Now())
		got := fmt.Sprint(warnings)
		if !strings.Contains(got, "proxy_set_header Baggage") || !strings.Contains(got, want) || explain.Avoidable(warnings) != (want != "") {
			t.Errorf("%s gets %s", ranges, got)
		}
	}
}

func TestInheritFromWarnsOfABulkheadInWhichNothingWaits(t *testing.T) {
	for bulkhead, want := range map[string]bool{
		"{max: 9}": true, "{max: auto, queue: 0}": true,
		"{max: 9, queue: 9}": false, "{max: auto}": false, "{max: 9, by: ip}": false,
	} {
		file := resolved(t, "guards: {g: {inherit_from: 10.0.0.0/8, bulkhead: "+bulkhead+"}}")
		if got := fmt.Sprint(explain.Warnings(file.Rules, nil, time.Now())); strings.Contains(got, "only in a queue") != want {
			t.Errorf("%s gets %s", bulkhead, got)
		}
	}
}
