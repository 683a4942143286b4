package panel_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/panel"
)

const plans = `
limits:
  sms: {rate: 2/h, by: ip}
  plan: {rate: 2/h, by: header.X-API-Key}
  sites: {rate: 2/h, by: host}
switches: {reviews: {}}
guards: {payment: {breaker: {by: host}}}
`

// byRole takes a bearer token, or a cookie, for the name of a role.
func byRole(box *fusebox.Box) http.Handler {
	return panel.New(box, &panel.Options{Token: "sesame", Identify: func(r *http.Request) (panel.Identity, bool) {
		role := adminapi.BearerToken(r) + r.Header.Get("Cookie")
		return panel.Identity{Name: "the " + role, Role: panel.Role(role)}, role != "stranger" && role != ""
	}})
}

func TestEveryRouteAgainstEveryRole(t *testing.T) {
	h := byRole(newBox(t, plans, fusebox.Options{}))
	changes := map[string]string{
		adminapi.OverridePath: reviewsOff,
		adminapi.UndoPath:     `{"kind": "switch", "name": "reviews"}`,
		adminapi.ResetPath:    `{"name": "plan"}`,
	}
	for _, op := range operations(t) {
		body, isChange := changes[op.path]
		if op.method != http.MethodGet && !isChange && op.path != adminapi.KeyPath {
			t.Errorf("which roles may use %v?", op)
		}
		for role, mayChange := range map[string]bool{"viewer": false, "support": false, "operator": true, "sesame": true} {
			w := request(h, op.method, op.path, body, "Authorization: Bearer "+role)
			if denied := w.Code == http.StatusForbidden; denied != (isChange && !mayChange) || w.Code == http.StatusUnauthorized {
				t.Errorf("%s: %v gave %d %s", role, op, w.Code, w.Body)
			}
		}
		for _, nobody := range []string{"", "stranger", "admin"} {
			if w := request(h, op.method, op.path, body, "Authorization: Bearer "+nobody); w.Code != http.StatusUnauthorized {
				t.Errorf("%q: %v gave %d", nobody, op, w.Code)
			}
		}
	}
}

func TestSupportChangesOneKeyOfALimitAndNothingElse(t *testing.T) {
	for _, c := range []struct {
		name, key string
		allowed   bool
	}{
		{"plan", "alice", true},
		{"plan", fingerprint.Of("alice").String(), true},
		{"sms", "192.0.2.7", true},
		{"sms", "192.0.2.7/32", true},
		{"sms", "2001:db8::1", true},
		{"sms", "2001:db8::/64", true},
		{"plan", "", false},
		{"plan", fingerprint.Of("").String(), false},
		{"plan", " " + fingerprint.Of("").String(), false},
		{"sms", " ", false},
		{"sms", "192.0.2.6/31", false},
		{"sms", "::ffff:192.0.2.0/120", false},
		{"sms", "2001:db8::/63", false},
	} {
		h := byRole(newBox(t, plans, fusebox.Options{}))
		target := fmt.Sprintf(`"name": %q, "key": %q, "author": "the boss"`, c.name, c.key)
		for _, change := range [][2]string{
			{adminapi.OverridePath, `{"kind": "limit", "rate": "0/s", ` + target + `}`},
			{adminapi.UndoPath, `{"kind": " Limit", ` + target + `}`},
			{adminapi.ResetPath, `{` + target + `}`},
		} {
			wantProblem(t, request(h, http.MethodPost, change[0], change[1], "Cookie: viewer"), http.StatusForbidden, adminapi.WrongRole, "viewer")
			w := request(h, http.MethodPost, change[0], change[1], "Cookie: support")
			if c.allowed && w.Code >= 300 || !c.allowed && w.Code != http.StatusForbidden {
				t.Errorf("%s gave %d %s", change, w.Code, w.Body)
			}
		}
		journal := request(h, http.MethodGet, adminapi.JournalPath, "", "Cookie: viewer").Body.String()
		if strings.Contains(journal, "the boss") || c.allowed != strings.Contains(journal, "by the support") {
			t.Errorf("%+v left %s", c, journal)
		}
	}
	h := byRole(newBox(t, plans, fusebox.Options{}))
	oneBreaker := `{"kind": "breaker", "name": "payment", "key": "bank", "state": "open"}`
	wantProblem(t, request(h, http.MethodPost, adminapi.OverridePath, oneBreaker, "Cookie: support"), http.StatusForbidden, adminapi.WrongRole, "operator")
}

func TestAnotherSiteCannotUseASignedInBrowser(t *testing.T) {
	h := byRole(newBox(t, plans, fusebox.Options{}))
	forged := request(h, http.MethodPost, adminapi.OverridePath, reviewsOff, "Cookie: operator", "Sec-Fetch-Site: cross-site")
	wantProblem(t, forged, http.StatusForbidden, adminapi.CrossSite, "another site")
}

// showKeyAs signs in with a role, and looks a customer up.
func showKeyAs(t *testing.T, open opener, role string) tab {
	b := open(byRole(newBox(t, plans, fusebox.Options{})))
	b.until(`document.activeElement.name === 'token'`)
	b.press(role + kb.Enter)
	b.see("footer .identity", "the "+role)
	b.visit("limit?name=plan")
	b.click(".lookup input")
	b.press("alice" + kb.Enter)
	b.see("main", "Remaining")
	return b
}

func viewerRole(t *testing.T, open opener) {
	showKeyAs(t, open, "viewer").none(`[aria-label^="Reset"], [aria-label^="Override"]`)
}

func supportRole(t *testing.T, open opener) {
	b := showKeyAs(t, open, "support")
	b.none(`[aria-label="Override limit plan"]`)
	b.click(`[aria-label^="Reset"]`)
	b.see("dialog", "recorded as the support")
	b.none(`dialog [name="author"]`)
	b.shoot("support")
	b.click("dialog .primary")
	b.visit("journal")
	b.see("main", "count reset", "by the support")
	b.visit("guard?name=payment")
	b.see("h1", "payment")
	b.none(`[aria-label^="Override"], [aria-label^="Drill"]`)
}

func TestAnAccountIsFoundInAnySpellingThatItsRequestsMayHave(t *testing.T) {
	box := newBox(t, "limits: {logins: {rate: 1/h, by: body.email}}", fusebox.Options{})
	box.Limiter("logins").Allow("\u00e9@shop.example") // as the proxy reads it from any of them
	h, typed := byRole(box), `{"name": "logins", "key": "E\u0301@shop.example"}`
	spent := func() int64 {
		w := request(h, http.MethodPost, adminapi.KeyPath, typed, "Cookie: support")
		return decode[adminapi.KeyUsage](t, w, http.StatusOK).Spent
	}
	before := spent()
	request(h, http.MethodPost, adminapi.ResetPath, typed, "Cookie: support")
	if after := spent(); before != 1 || after != 0 {
		t.Errorf("it had spent %d, and %d after a reset", before, after)
	}
}
