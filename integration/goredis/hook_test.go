package goredis_test

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

type guardHook struct{ guard fusebox.Guard }

func (h guardHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h guardHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return h.send(ctx, func(ctx context.Context) error { return next(ctx, cmd) })
	}
}

func (h guardHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := h.send(ctx, func(ctx context.Context) error { return next(ctx, cmds) })
		if errors.Is(err, fusebox.ErrRejected) {
			for _, cmd := range cmds {
				cmd.SetErr(err)
			}
		}
		return err
	}
}

type sending struct{}

func (h guardHook) send(ctx context.Context, next func(context.Context) error) error {
	if ctx.Value(sending{}) != nil { // a new connection's handshake is part of the command that needs it
		return next(ctx)
	}
	var reply error
	err := h.guard.Do(ctx, func(ctx context.Context) error {
		ctx, cancel := fusehttp.WithDeadline(context.WithValue(ctx, sending{}, true))
		defer cancel()
		reply = next(ctx)
		if _, answered := errors.AsType[redis.Error](reply); answered { // such as redis.Nil
			return nil
		}
		return reply
	})
	return cmp.Or(err, reply)
}

func newClient(box *fusebox.Box, addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	rdb.AddHook(guardHook{box.Guard("cache")})
	return rdb
}

func cacheBox(t *testing.T, p fusebox.Policy) *fusebox.Box {
	t.Helper()
	return webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{"cache": p}})
}

func TestRepliesAreSuccessesAndAnOutageOpensTheBreaker(t *testing.T) {
	ctx, server := t.Context(), redistest.Start(t)
	box := cacheBox(t, fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 1, OpenFor: time.Hour}})
	rdb := newClient(box, server.Addr)
	defer rdb.Close()
	webtest.Must(t, rdb.Set(ctx, "stock", 7, 0).Err())
	if err := rdb.Get(ctx, "missing").Err(); err != redis.Nil { //nolint:errorlint // as go-redis's users compare it
		t.Errorf("a missing key: %v", err)
	}
	if err := rdb.LPop(ctx, "stock").Err(); !redis.HasErrorPrefix(err, "WRONGTYPE") {
		t.Errorf("the wrong type: %v", err)
	}
	increment := func() error {
		cmds, _ := rdb.TxPipelined(ctx, func(p redis.Pipeliner) error { return p.Incr(ctx, "stock").Err() })
		return cmds[0].Err()
	}
	webtest.Must(t, increment())
	webtest.WaitForOutcomes(t, box, "cache", fusebox.Outcomes{Success: 4})

	server.Stop()
	if err := rdb.Get(ctx, "stock").Err(); err == nil {
		t.Error("a stopped Redis replied")
	}
	for _, err := range []error{rdb.Get(ctx, "stock").Err(), increment()} {
		if !errors.Is(err, fusebox.ErrOpen) {
			t.Errorf("in the outage: %v", err)
		}
	}
}

func TestAFrozenRedisIsLeftAtTheEarlierOfTheTimeouts(t *testing.T) {
	const short, long = 200 * time.Millisecond, time.Second
	for _, timeouts := range [][2]time.Duration{{short, long}, {long, short}} {
		synctest.Test(t, func(t *testing.T) {
			box := webtest.NewBox(t, fusebox.Rules{Guards: map[string]fusebox.Policy{
				"api": {Timeout: timeouts[0]}, "cache": {Timeout: timeouts[1]},
			}})
			rdb := redis.NewClient(&redis.Options{Addr: frozenAddr, Dialer: frozen, ContextTimeoutEnabled: true})
			defer rdb.Close()
			rdb.AddHook(guardHook{box.Guard("cache")})
			handler := func(w http.ResponseWriter, r *http.Request) {
				fusehttp.Refuse(w, r, rdb.Get(r.Context(), "stock").Err())
			}
			began, w := time.Now(), httptest.NewRecorder()
			guarded := fusehttp.Middleware(box.Guard("api"), nil)(http.HandlerFunc(handler))
			guarded.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
			if took := time.Since(began); took != short || w.Code != http.StatusGatewayTimeout {
				t.Errorf("with %v, the handler gave %d after %v", timeouts, w.Code, took)
			}
		})
	}
}
