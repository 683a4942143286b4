package fusehttp_test

import (
	"net/http"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestRequestsThatQueueInTheSchedulerHavePriorities(t *testing.T) {
	box := guarded(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}})
	webtest.WantSchedulerCounted(t, func(priority fusebox.Priority, handler func()) {
		opts := &fusehttp.Options{Priority: func(*http.Request) fusebox.Priority { return priority }}
		record(wrap(box, opts, func(http.ResponseWriter, *http.Request) { handler() }), "192.0.2.1:1", "/")
	})
}
