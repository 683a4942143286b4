package fusehttp_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestAFallbackAroundTheTransportDoesNotMultiplyItsRetries(t *testing.T) {
	var sends atomic.Int64
	url := webtest.Serve(t, func(w http.ResponseWriter, _ *http.Request) {
		sends.Add(1)
		w.WriteHeader(http.StatusServiceUnavailable)
	})
	box := guarded(t, retrying())
	client := clientOf(t, box, nil)
	fetch := func(ctx context.Context) (string, error) {
		r, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		webtest.Must(t, err)
		webtest.Read(client.Do(r)).Want(t, http.StatusServiceUnavailable, "")
		return "", errors.New("the caller's own error")
	}
	fallback := func(context.Context, error) (string, error) { return "default", nil }
	for range 2 {
		got, err := fusebox.GetOr(t.Context(), box.Guard("g").Idempotent(), fetch, fallback)
		if sent := sends.Swap(0); sent != 3 || got != "default" || err != nil {
			t.Errorf("%d sends gave %q, %v", sent, got, err)
		}
	}
}
