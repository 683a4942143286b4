package routers

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/go-chi/chi/v5"
	chimiddleware "github.com/go-chi/chi/v5/middleware"
	echo4 "github.com/labstack/echo/v4"
	echo4middleware "github.com/labstack/echo/v4/middleware"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

var errBroken = errors.New("broken")

// A handler is served at /stock/ID and /price/ID. Each router responds to its text and its error in its usual way.
type handler func() (string, error)

func chiShop(guard middleware, h handler) http.Handler {
	router := chi.NewRouter()
	router.Use(chimiddleware.Recoverer)
	guardChi(router, guard)
	for _, path := range []string{"/stock/{id}", "/price/{id}"} {
		router.Get(path, func(w http.ResponseWriter, _ *http.Request) {
			text, err := h()
			if err != nil {
				w.WriteHeader(http.StatusInternalServerError)
			}
			io.WriteString(w, text)
		})
	}
	return router
}

func ginShop(guard middleware, h handler) http.Handler {
	gin.SetMode(gin.ReleaseMode)
	engine := gin.New()
	engine.Use(gin.RecoveryWithWriter(io.Discard))
	guardGin(engine, guard)
	for _, path := range []string{"/stock/:id", "/price/:id"} {
		engine.GET(path, func(c *gin.Context) {
			if text, err := h(); err != nil {
				c.Status(http.StatusInternalServerError)
			} else {
				c.String(http.StatusOK, text)
			}
		})
	}
	return engine
}

func echoShop(guard middleware, h handler) http.Handler {
	e := echo.New()
	e.Use(echomiddleware.Recover())
	guardEcho(e, guard)
	for _, path := range []string{"/stock/:id", "/price/:id"} {
		e.GET(path, func(c *echo.Context) error {
			text, err := h()
			if err != nil {
				return err
			}
			return c.String(http.StatusOK, text)
		})
	}
	return e
}

func echo4Shop(guard middleware, h handler) http.Handler {
	e := echo4.New()
	e.Use(echo4middleware.Recover())
	guardEcho4(e, guard)
	for _, path := range []string{"/stock/:id", "/price/:id"} {
		e.GET(path, func(c echo4.Context) error {
			text, err := h()
			if err != nil {
				return err
			}
			return c.String(http.StatusOK, text)
		})
	}
	return e
}

// eachRouter runs a test against a real server with each router. The guard is named "api".
func eachRouter(t *testing.T, rules fusebox.Rules, test func(t *testing.T, serve func(handler) shop)) {
	t.Helper()
	for name, build := range map[string]func(middleware, handler) http.Handler{
		"chi": chiShop, "gin": ginShop, "echo": echoShop, "echo v4": echo4Shop,
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(h handler) shop {
				box := webtest.NewBox(t, rules)
				url := webtest.Serve(t, build(fusehttp.Middleware(box.Guard("api"), nil), h).ServeHTTP)
				return shop{box, webtest.Client(t, false), url}
			})
		})
	}
}

type shop struct {
	box    *fusebox.Box
	client *http.Client
	url    string
}

func (s shop) get(path string) webtest.Result { return webtest.Get(s.client, s.url+path) }

func api(p fusebox.Policy) fusebox.Rules {
	return fusebox.Rules{Guards: map[string]fusebox.Policy{"api": p}}
}

func TestEachRouteAndPathValueHasItsOwnCount(t *testing.T) {
	rules := api(fusebox.Policy{Limits: []string{"l"}})
	rules.Limits = map[string]fusebox.Limit{"l": {Rate: fusebox.Rate{N: 1, Per: time.Hour}, By: "route, path.id"}}
	eachRouter(t, rules, func(t *testing.T, serve func(handler) shop) {
		ran := make(chan struct{}, 9)
		s := serve(func() (string, error) {
			ran <- struct{}{}
			return "hello", nil
		})
		s.get("/stock/1").Want(t, 200, "hello", "X-Ratelimit-Remaining: 0")
		s.get("/stock/1").Want(t, 429, "", "Fusebox-Reason: limited")
		s.get("/stock/2").Want(t, 200, "hello")
		s.get("/price/1").Want(t, 200, "hello")
		s.get("/nowhere").Want(t, 404, "")
		webtest.WaitForOutcomes(t, s.box, "api", fusebox.Outcomes{Success: 4, Limited: 1})
		if len(ran) != 3 {
			t.Errorf("the handler ran %d times", len(ran))
		}
	})
}

func TestAHandlersErrorOrPanicOpensTheBreaker(t *testing.T) {
	eachRouter(t, api(fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 1, OpenFor: time.Hour}}),
		func(t *testing.T, serve func(handler) shop) {
			for _, h := range []handler{
				func() (string, error) { return "", errBroken },
				func() (string, error) { panic(errBroken) },
			} {
				s := serve(h)
				s.get("/stock/1").Want(t, 500, "")
				webtest.WaitForOutcomes(t, s.box, "api", fusebox.Outcomes{Failure: 1})
				s.get("/stock/1").Want(t, 503, "", "Fusebox-Reason: open")
			}
		})
}

func TestAHandlerThatHangsGets504AtTheTimeout(t *testing.T) {
	eachRouter(t, api(fusebox.Policy{Timeout: 50 * time.Millisecond}), func(t *testing.T, serve func(handler) shop) {
		answered := make(chan struct{})
		s := serve(func() (string, error) {
			<-answered
			return "late", nil
		})
		got := s.get("/stock/1")
		close(answered)
		got.Want(t, 504, "", "Fusebox-Reason: timeout")
		webtest.WaitForOutcomes(t, s.box, "api", fusebox.Outcomes{Timeout: 1})
	})
}
