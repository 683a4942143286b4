package proxy

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestShutdownWaitsForTheCostOfAStreamWhoseClientLeft(t *testing.T) {
	slowModel := func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "data: {}\n\n")
		w.(http.Flusher).Flush()
		time.Sleep(300 * time.Millisecond) // so that a stop which does not wait comes first
		fmt.Fprint(w, "data: {\"tokens\": 900}\n\n")
	}
	p := start(t, Options{}, `
		limits: {tokens: {rate: 1000/month, settle: json.tokens}}
		guards: {chat: {limits: [tokens]}}
		proxy:
			upstreams: {app: {url: %q}}
			routes: [{match: /, guard: chat, to: [app]}]`, webtest.Serve(t, slowModel))
	stream, err := p.client.Get(p.url)
	webtest.Must(t, err)
	webtest.Must(t, stream.Body.Close())
	p.stop()
	if d, err := p.box.Limiter("tokens").Peek(t.Context(), ""); err != nil || d.Spent != 900 {
		t.Errorf("got %+v, %v", d, err)
	}
}
