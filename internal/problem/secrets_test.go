package problem

import (
	"strings"
	"testing"
)

func TestAURLLosesItsSecrets(t *testing.T) {
	for _, c := range []struct{ text, secret, kept string }{
		{`Get "https://ann:hunter2@a.example/v1/x": EOF`, "hunter2", `"https://a.example/v1/x": EOF`},
		{`Get "https://a.example/v1/x?key=hunter2": EOF`, "hunter2", `"https://a.example/v1/x": EOF`},
		{`Post "https://10.20.30.40:8443/bot4711:AAHdqTcvCH1vGW/send": EOF`, "AAHdq", `https://10.20.30.40:8443/fp:`},
		{`Post "https://a.example/hooks/xQzKfPmWbTnRvYcJdLsHgAeU": EOF`, "xQzKf", `/hooks/fp:`},
	} {
		if got := HideURLSecrets(c.text); strings.Contains(got, c.secret) || !strings.Contains(got, c.kept) {
			t.Errorf("%s became %s", c.text, got)
		}
	}
}
