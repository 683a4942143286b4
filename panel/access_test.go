package panel_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/panel"
)

func TestWithoutATokenOrTheCodesWordItIsReadOnly(t *testing.T) {
	h := panel.New(newBox(t, shop, fusebox.Options{}), nil)
	if get[adminapi.Access](t, h, adminapi.AccessPath).Writable {
		t.Error("it claims to be writable")
	}
	for _, path := range []string{adminapi.OverridePath, adminapi.UndoPath} {
		wantProblem(t, request(h, http.MethodPost, path, reviewsOff), http.StatusForbidden, adminapi.ReadOnly, "Options.Authorized")
	}
}

func TestWithoutATokenOrTheCodesWordOnlyItsOwnMachineMayRead(t *testing.T) {
	box := newBox(t, shop, fusebox.Options{})
	for _, c := range []struct {
		peer, header string
		minor, want  int
	}{
		{"127.0.0.1:1", "Accept", 1, http.StatusOK},
		{"[::1]:1", "Accept", 1, http.StatusOK},
		{"192.0.2.1:1", "Accept", 1, http.StatusForbidden},
		{"127.0.0.1:1", "X-Forwarded-For", 1, http.StatusForbidden},
		{"127.0.0.1:1", "Forwarded", 1, http.StatusForbidden},
		{"127.0.0.1:1", "X-Real-IP", 1, http.StatusForbidden},
		{"127.0.0.1:1", "Accept", 0, http.StatusForbidden},
	} {
		for _, path := range []string{adminapi.StatusPath, adminapi.JournalPath} {
			r := httptest.NewRequest(http.MethodGet, path, nil)
			r.RemoteAddr = c.peer
			r.ProtoMinor = c.minor
			r.Header.Set(c.header, "127.0.0.1")
			open, authorized := httptest.NewRecorder(), httptest.NewRecorder()
			panel.New(box, &panel.Options{Token: ""}).ServeHTTP(open, r)
			panel.New(box, &panel.Options{Authorized: true}).ServeHTTP(authorized, r)
			if open.Code != c.want || authorized.Code != http.StatusOK {
				t.Errorf("%+v got %d for %s, and %d if authorized", c, open.Code, path, authorized.Code)
			}
		}
	}
}

func TestTokenIsNeededForEveryRouteButNotThePage(t *testing.T) {
	h := panel.New(newBox(t, shop, fusebox.Options{}), &panel.Options{Token: "sesame\r\n", Authorized: true})
	for _, op := range operations(t) {
		for _, header := range []string{"X-Other: 1", "Authorization: Bearer ", "Authorization: Bearer sesam", "Authorization: Basic sesame"} {
			wantProblem(t, request(h, op.method, op.path, reviewsOff, header), http.StatusUnauthorized, adminapi.TokenNeeded, "token")
		}
	}
	decode[fusebox.Override](t, request(h, http.MethodPost, adminapi.OverridePath, reviewsOff, "Authorization: bearer sesame"), http.StatusOK)
	if w := request(h, http.MethodGet, "/", ""); w.Code != http.StatusOK {
		t.Errorf("the page that asks for the token gave %d", w.Code)
	}
}

func TestBlankTokenAdmitsNobody(t *testing.T) {
	h := panel.New(newBox(t, shop, fusebox.Options{}), &panel.Options{Token: "\n"})
	wantProblem(t, request(h, http.MethodGet, adminapi.StatusPath, "", "Authorization: Bearer "), http.StatusUnauthorized, adminapi.TokenNeeded, "wrong")
}

func TestOnlyItsOwnPageMayWrite(t *testing.T) {
	h := panel.New(newBox(t, shop, fusebox.Options{}), &panel.Options{Authorized: true, Hosts: []string{"Ops.Example:8081"}})
	for _, c := range []struct {
		base    string
		headers []string
		want    adminapi.Code
	}{
		{"http://localhost:8081", nil, ""},
		{"http://localhost:8081", []string{"Origin: http://localhost:8081", "Sec-Fetch-Site: same-origin"}, ""},
		{"http://[::1]:8081", []string{"Origin: http://[::1]:8081"}, ""},
		{"http://ops.example", []string{"Origin: http://ops.example"}, ""},
		{"https://shop.example", []string{"Origin: https://shop.example", "Sec-Fetch-Site: same-origin"}, ""},
		{"http://localhost:8081", []string{"Origin: https://other.example", "Sec-Fetch-Site: cross-site"}, adminapi.CrossSite},
		{"http://localhost:8081", []string{"Origin: http://localhost:3000", "Sec-Fetch-Site: same-site"}, adminapi.CrossSite},
		{"http://localhost:8081", []string{"Origin: http://localhost:3000"}, adminapi.CrossSite},
		{"http://localhost:8081", []string{"Origin: null"}, adminapi.CrossSite},
		{"http://rebound.example", []string{"Origin: http://rebound.example"}, adminapi.UnknownHost},
	} {
		t.Run(c.base+" "+strings.Join(c.headers, " "), func(t *testing.T) {
			w := request(h, http.MethodPost, c.base+adminapi.OverridePath, reviewsOff, c.headers...)
			if c.want == "" {
				decode[fusebox.Override](t, w, http.StatusOK)
			} else {
				wantProblem(t, w, http.StatusForbidden, c.want, "")
			}
		})
	}
}

func TestOnLoopbackAReboundNameCannotRead(t *testing.T) {
	server := httptest.NewServer(panel.New(newBox(t, shop, fusebox.Options{}), &panel.Options{Hosts: []string{"ops.example"}}))
	defer server.Close()
	for host, want := range map[string]int{
		"127.0.0.1:8081": http.StatusOK, "LOCALHOST.": http.StatusOK, "[::1]": http.StatusOK, "ops.example:80": http.StatusOK,
		"rebound.example:8081": http.StatusForbidden, "localhost.rebound.example": http.StatusForbidden, "127.0.0.1.rebound.example": http.StatusForbidden,
	} {
		r := must(http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL+adminapi.StatusPath, nil))
		r.Host = host
		response, err := server.Client().Do(r)
		if err != nil {
			t.Fatal(err)
		}
		_ = response.Body.Close()
		if response.StatusCode != want {
			t.Errorf("Host %s got %d, want %d", host, response.StatusCode, want)
		}
	}
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	h := panel.New(newBox(t, shop, fusebox.Options{}), nil)
	for name, mounted := range map[string]http.Handler{
		"as it is":             h,
		"stripped":             http.StripPrefix("/api/v1/web", h),
		"stripped to the last": http.StripPrefix("/api/v1/web/", h),
	} {
		t.Run(name, func(t *testing.T) {
			get[fusebox.Status](t, mounted, "/api/v1/web"+adminapi.StatusPath)
			for path, want := range map[string]string{"": "text/html", "web/main.js": "text/javascript", "web/theme.css": "text/css"} {
				w := request(mounted, http.MethodGet, "/api/v1/web/"+path, "")
				if !strings.HasPrefix(w.Header().Get("Content-Type"), want) || !strings.Contains(w.Header().Get("Content-Security-Policy"), "default-src 'none'") {
					t.Errorf("%q gave %d with %v", path, w.Code, w.Header())
				}
			}
		})
	}
	for _, mounted := range []http.Handler{h, http.StripPrefix("/ops/fusebox", h)} {
		if w := request(mounted, http.MethodGet, "/ops/fusebox", "", "Accept: text/html"); w.Header().Get("Location") != "./fusebox/" {
			t.Errorf("without its slash the page gave %d to %q", w.Code, w.Header().Get("Location"))
		}
	}
}

// A stuckWriter is a client that reads no response until its pipe is closed.
type stuckWriter struct {
	http.ResponseWriter
	pipe *io.PipeWriter
}

func (w stuckWriter) Write(p []byte) (int, error) { return w.pipe.Write(p) }

func TestStuckClientsHoldUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := newBox(t, shop, fusebox.Options{})
		h := writable(box)
		for _, op := range operations(t) {
			unread, response := io.Pipe()
			body, unsent := io.Pipe()
			t.Cleanup(func() { _, _ = unread.Close(), unsent.Close() })
			go h.ServeHTTP(stuckWriter{httptest.NewRecorder(), response}, httptest.NewRequest(op.method, op.path, body))
		}
		synctest.Wait()

		trip(box.Guard("payment"), "refused")
		time.Sleep(1500 * time.Millisecond)
		decode[fusebox.Override](t, request(h, http.MethodPost, adminapi.OverridePath, reviewsOff), http.StatusOK)
		if got := get[recent](t, h, adminapi.RatesPath); got.Guards["payment"]["failure"] != 3 {
			t.Errorf("rates are %v", got)
		}
	})
}
