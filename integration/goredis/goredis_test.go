// Package goredis_test runs go-redis in a handler behind the middleware.
package goredis_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// frozenAddr is never dialled. It is no name, since go-redis would look that up, which fake time does not allow.
const frozenAddr = "127.0.0.1:1"

// frozen connects to a server that takes everything and says nothing.
func frozen(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	go io.Copy(io.Discard, server)
	return client, nil
}

func TestAFrozenRedisHoldsAHandlerOnlyUntilTheGuardsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const timeout = 200 * time.Millisecond
		box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"api": {Timeout: timeout}}})
		rdb := redis.NewClient(&redis.Options{Addr: frozenAddr, Dialer: frozen, ContextTimeoutEnabled: true})
		defer rdb.Close()
		handler := func(w http.ResponseWriter, r *http.Request) {
			ctx, cancel := fusehttp.WithDeadline(r.Context())
			defer cancel()
			stock, err := rdb.Get(ctx, "stock").Result()
			if err != nil {
				fusehttp.Refuse(w, r, err)
				return
			}
			io.WriteString(w, stock)
		}
		began, w := time.Now(), httptest.NewRecorder()
		guarded := fusehttp.Middleware(box.Guard("api"), nil)(http.HandlerFunc(handler))
		guarded.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		if took := time.Since(began); took != timeout || w.Code != http.StatusGatewayTimeout {
			t.Errorf("the handler gave %d after %v", w.Code, took)
		}
		webtest.WaitForOutcomes(t, box, "api", fusebox.Outcomes{Timeout: 1})
	})
}
