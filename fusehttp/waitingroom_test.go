package fusehttp_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/redisstore"
)

// A roomSite is one instance behind a waiting room. Its path /full needs a database that has no room.
type roomSite struct {
	box     *fusebox.Box
	handler http.Handler
}

func roomRules(room fusebox.WaitingRoom) fusebox.Rules {
	return fusebox.Rules{Guards: map[string]fusebox.Policy{
		"shop": {WaitingRoom: &room}, "database": {Bulkhead: &fusebox.Bulkhead{Max: 1}},
	}}
}

func openRoomSite(t *testing.T, room fusebox.WaitingRoom, store fusebox.Store) roomSite {
	t.Helper()
	box, err := fusebox.New(roomRules(room), &fusebox.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	webtest.Must(t, err)
	t.Cleanup(func() { box.Close() })
	_, err = box.Guard("database").Acquire(context.Background())
	webtest.Must(t, err)
	site := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/full":
			err := box.Guard("database").Do(r.Context(), func(context.Context) error { return nil })
			w.Header().Set("Content-Language", "the handler's")
			http.Error(w, err.Error(), http.StatusInternalServerError)
		case "/hang":
			<-r.Context().Done()
		case "/public":
			w.Header().Set("Cache-Control", "public")
		case "/session":
			w.Header().Set("Set-Cookie", "session=1")
			fmt.Fprint(w, "welcome")
		}
	})
	return roomSite{box, fusehttp.Middleware(box.Guard("shop"), nil)(site)}
}

func (s roomSite) get(path, cookie string) webtest.Result { return s.do(http.MethodGet, path, cookie) }

func (s roomSite) do(method, path, cookie string) webtest.Result {
	r := httptest.NewRequest(method, "https://shop.example"+path, nil)
	r.Header.Set("Accept", "text/html")
	r.Header.Set("Cookie", cookie)
	w := httptest.NewRecorder()
	s.handler.ServeHTTP(w, r)
	return webtest.Read(w.Result(), nil)
}

func (s roomSite) pass(t *testing.T) string {
	t.Helper()
	cookie, _, _ := strings.Cut(s.get("/", "").Want(t, 200, "").Header.Get("Set-Cookie"), ";")
	return cookie
}

// overload has enough requests shed to turn the room on.
func (s roomSite) overload() {
	for range 10 {
		s.get("/full", "")
	}
}

// admits reports whether the site lets a cookie pass while newcomers wait.
func (s roomSite) admits(cookie string) bool {
	for range 100 {
		s.overload()
		if res := s.get("/", cookie); res.StatusCode != http.StatusOK || s.get("/", "").StatusCode != http.StatusOK {
			return res.StatusCode == http.StatusOK
		}
	}
	return false
}

func TestAWaitingRoomTakesOverFromAHandlerWhoseCallWasShed(t *testing.T) {
	page := filepath.Join(t.TempDir(), "wait.html")
	webtest.Must(t, os.WriteFile(page, []byte("Noch {{seconds}} s, {{ minutes }} min: {{estimate}}"), 0o600))
	synctest.Test(t, func(t *testing.T) {
		site := openRoomSite(t, fusebox.WaitingRoom{Page: page}, nil)
		site.get("/public", "").Want(t, 200, "", "Set-Cookie: ")
		cookies := site.get("/session", "").Want(t, 200, "welcome").Cookies()
		if len(cookies) != 2 || !cookies[1].HttpOnly || !cookies[1].Secure {
			t.Fatalf("the cookies are %v", cookies)
		}
		pass := site.pass(t)

		res := site.get("/full", "").Want(t, 503, "", "Fusebox-Reason: waiting", "Content-Language: ", "Refresh: 1")
		if !strings.HasPrefix(res.Text, "Noch 2 s, 1 min: a few seconds<script>") {
			t.Errorf("the page is %q", res.Text)
		}
		site.get("/full", pass).Want(t, 500, "bulkhead full")
		site.overload()

		webtest.Must(t, site.box.Apply(roomRules(fusebox.WaitingRoom{Page: page, Idle: time.Hour})))
		webtest.Must(t, os.WriteFile(page, []byte("Gleich"), 0o600))
		time.Sleep(time.Second)
		site.get("/", "").Want(t, 503, "Gleich")
		site.get("/", pass).Want(t, 200, "")
	})
}

// The handler may have charged a card before its next call was shed. To say "wait and come back" would charge it again.
func TestAPostThatHasRunKeepsItsOwnResponse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := openRoomSite(t, fusebox.WaitingRoom{}, nil)
		res := site.do(http.MethodPost, "/full", "")
		res.Want(t, 500, "bulkhead full", "Fusebox-Reason: full", "Retry-After: ", "Refresh: ")
		site.overload()
		cookie, _, _ := strings.Cut(res.Header.Get("Set-Cookie"), ";")
		site.get("/", cookie).Want(t, 503, "", "Fusebox-Reason: waiting")
	})
}

func TestInAnOutageOnlyARequestThatMayBeRepeatedIsToldToWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := openRoomSite(t, fusebox.WaitingRoom{}, nil)
		rules := roomRules(fusebox.WaitingRoom{})
		rules.Guards["shop"] = fusebox.Policy{WaitingRoom: &fusebox.WaitingRoom{}, Timeout: 2 * time.Second}
		webtest.Must(t, site.box.Apply(rules))
		for range 10 {
			site.get("/hang", "").Want(t, 504, "", "Fusebox-Reason: timeout")
		}
		site.overload()
		time.Sleep(time.Second)
		site.get("/hang", "").Want(t, 503, "", "Fusebox-Reason: waiting")
		time.Sleep(2 * time.Second)
		site.do(http.MethodPost, "/hang", "").Want(t, 504, "", "Fusebox-Reason: timeout", "Refresh: ")
	})
}

func TestRequestsOverALimitAreNotTakenForCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		site := openRoomSite(t, fusebox.WaitingRoom{}, nil)
		rules := roomRules(fusebox.WaitingRoom{})
		rules.Limits = map[string]fusebox.Limit{"all": {Rate: fusebox.Rate{N: 10, Per: time.Second}}}
		rules.Guards["shop"] = fusebox.Policy{WaitingRoom: &fusebox.WaitingRoom{}, Limits: []string{"all"}}
		webtest.Must(t, site.box.Apply(rules))
		for range 2000 {
			site.get("/", "")
			time.Sleep(5 * time.Millisecond)
		}
		for range 200 {
			site.get("/full", "")
			time.Sleep(5 * time.Millisecond)
		}
		if room := webtest.Status(site.box, "shop").WaitingRoom; room.State != fusebox.On || room.PerSecond > 12 {
			t.Errorf("10 requests were served a second, and the room says: %v", room)
		}
	})
}

func TestInstancesAcceptEachOthersCookiesOnlyWithOneKey(t *testing.T) {
	t.Setenv("ROOM_SECRET", "sixteen letters or more\r\n")
	folder := t.TempDir()
	for name, c := range map[string]struct {
		room   fusebox.WaitingRoom
		store  func(*testing.T) func() (fusebox.Store, error)
		accept bool
	}{
		"no store":   {},
		"secret_env": {room: fusebox.WaitingRoom{SecretEnv: "ROOM_SECRET"}, accept: true},
		"folder": {accept: true, store: func(*testing.T) func() (fusebox.Store, error) {
			return func() (fusebox.Store, error) { return diskstore.Open(folder) }
		}},
		"Redis": {accept: true, store: func(t *testing.T) func() (fusebox.Store, error) {
			url := redistest.Start(t).URL()
			return func() (fusebox.Store, error) { return redisstore.Open(url, nil) }
		}},
	} {
		t.Run(name, func(t *testing.T) {
			open := func() (fusebox.Store, error) { return nil, nil }
			if c.store != nil {
				open = c.store(t)
			}
			start := func() roomSite {
				store, err := open()
				webtest.Must(t, err)
				site := openRoomSite(t, c.room, store)
				webtest.Eventually(t, "the store", func() bool { return site.box.Status().Store.State != fusebox.Down })
				return site
			}
			first := start()
			pass := first.pass(t)
			webtest.Must(t, first.box.Close())
			if got := start().admits(pass); got != c.accept {
				t.Errorf("the next instance accepts it: %v", got)
			}
		})
	}
}

func TestStoredSigningKeysAreUsedAsTheyAre(t *testing.T) {
	sample, err := os.ReadFile("testdata/signing-key.v1")
	webtest.Must(t, err)
	onDisk := func(text string) roomSite {
		folder := t.TempDir()
		webtest.Must(t, os.WriteFile(filepath.Join(folder, "signing-key.v1"), []byte(text), 0o600))
		store, err := diskstore.Open(folder)
		webtest.Must(t, err)
		return openRoomSite(t, fusebox.WaitingRoom{}, store)
	}
	key := strings.TrimSpace(string(sample))
	pass := onDisk(string(sample)).pass(t)
	if !onDisk("\uFEFF"+strings.ToUpper(key)+"\r\n").admits(pass) || onDisk(key[:20]).admits(pass) {
		t.Error("a key that an editor saved must be read, and one that was cut off replaced")
	}

	redis := redistest.Start(t)
	redis.Do("SET", "fusebox:default:v1:{default}:signing-key", key)
	store, err := redisstore.Open(redis.URL(), nil)
	webtest.Must(t, err)
	site := openRoomSite(t, fusebox.WaitingRoom{}, store)
	webtest.Eventually(t, "the key from Redis", func() bool { return site.admits(pass) })
}

func TestAWaitingRoomNeedsItsPageAndSecret(t *testing.T) {
	t.Setenv("SHORT", "abc")
	utf16 := filepath.Join(t.TempDir(), "wait.html")
	webtest.Must(t, os.WriteFile(utf16, []byte("\xff\xfeW\x00"), 0o600))
	for want, room := range map[string]fusebox.WaitingRoom{
		"none.html":                        {Page: filepath.Join(t.TempDir(), "none.html")},
		"is not a regular file":            {Page: t.TempDir()},
		"is not in UTF-8":                  {Page: utf16},
		"NO_SUCH_SECRET is not set":        {SecretEnv: "NO_SUCH_SECRET"},
		"SHORT is too short":               {SecretEnv: "SHORT"},
		"name of an environment variable":  {SecretEnv: "${s3cret}"},
		"idle: must be from zero to ten y": {Idle: -1},
	} {
		_, err := fusebox.New(roomRules(room), nil)
		if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "s3cret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
