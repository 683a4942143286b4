package explain_test

import (
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/explain"
	"github.com/fusebox/fusebox/internal/config/section"
)

func TestCheckSaysWhenAThirdPartyGetsTheClientsAuthorization(t *testing.T) {
	for header, want := range map[string]bool{"X-Api-Key": true, "authorization": false} {
		u := section.Upstream{URL: "https://pay.example", Forwarded: new(false), Headers: map[string]string{header: ""}}
		text := strings.Join(explain.Upstream(u, fusebox.Rules{}), " ")
		if strings.Contains(text, "Passes on the client's Authorization") != want {
			t.Errorf("with %s it says: %s", header, text)
		}
	}
}
