package fusebox_test

import (
	"context"
	"net/url"
	"testing"

	"github.com/fusebox/fusebox"
)

func TestAnErrorsSampleLeavesOutTheSecretsOfItsURL(t *testing.T) {
	story(t, "guards: {g: {breaker: {consecutive: 1}}}", func(t *testing.T, r *rig) {
		failure := &url.Error{Op: "Get", URL: "https://token@maps.example/v1/route?key=secret", Err: errDown}
		equal[error](t, r.Guard("g").Do(t.Context(), func(context.Context) error { return failure }), failure)
		const want = `Get "https://maps.example/v1/route": dependency is down`
		equal(t, r.guard("g").Breaker.Error, want)
		equal(t, r.seen(fusebox.KindBreaker)[0].Error, want)
	})
}
