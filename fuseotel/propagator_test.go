package fuseotel_test

import (
	"net/http"
	"testing"

	"go.opentelemetry.io/otel/propagation"

	"github.com/fusebox/fusebox/fuseotel"
)

func TestThePropagatorNeverPutsAClientsMemberInPlaceOfTheAdapters(t *testing.T) {
	p := fuseotel.Propagator(propagation.Baggage{})
	ctx := p.Extract(t.Context(), propagation.HeaderCarrier{"Baggage": {"fusebox=forged,user=7"}})
	for written, want := range map[string]string{"": "user=7", "fusebox=own": "fusebox=own,user=7"} {
		out := http.Header{"Baggage": {written}}
		p.Inject(ctx, propagation.HeaderCarrier(out))
		if got := out.Get("Baggage"); got != want {
			t.Errorf("after %q the baggage is %q, want %q", written, got, want)
		}
	}
}
