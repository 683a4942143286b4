package httpguard

import (
	"math"
	"net/http"
	"testing"
	"time"
)

func TestRetryAfterMsComesBeforeRetryAfter(t *testing.T) {
	for millis, want := range map[string]time.Duration{
		"250": 250 * time.Millisecond, "1.5": 1500 * time.Microsecond, "0": 0, "1e30": math.MaxUint32 * time.Second,
		"": 2 * time.Second, "-1": 2 * time.Second, "NaN": 2 * time.Second, "soon": 2 * time.Second,
	} {
		if got := RetryAfter(http.Header{"Retry-After": {"2"}, "Retry-After-Ms": {millis}}.Values); got != want {
			t.Errorf("%q gives %v, want %v", millis, got, want)
		}
	}
}
