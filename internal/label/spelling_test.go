package label

import "testing"

func TestAValueHasOneSpelling(t *testing.T) {
	for _, c := range []struct{ label, value, want string }{
		{"header.Authorization", "Bearer aB", "Bearer aB"},
		{"header.authorization", " bEARER \t aB ", "Bearer aB"},
		{"header.Authorization", "basic\taB", "Basic aB"},
		{"header.Authorization", "APIKEY aB", "ApiKey aB"},
		{"header.Authorization", "AWS4-HMAC-SHA256 a=B, c=D", "AWS4-HMAC-SHA256 a=B, c=D"},
		{"header.Authorization", "cUSTOM  aB", "Custom aB"},
		{"header.Authorization", "sk_aB", "sk_aB"},
		{"header.Authorization", "", ""},
		{"header.X-API-Key", "bearer  aB", "bearer  aB"},
		{"body.user", "\u00a0 RoſS@Example.com\n", "ross@example.com"},
		{"jwt.sub", "Ann", "Ann"},
	} {
		if got := AsLabelled(c.label, c.value); got != c.want || Normal(c.label, got) != got {
			t.Errorf("%s: %q gives %q, want %q", c.label, c.value, got, c.want)
		}
	}
	if n := testing.AllocsPerRun(10, func() { Normal("header.Authorization", "Bearer aB") }); n > 0 {
		t.Errorf("the usual spelling takes %v allocations", n)
	}
}
