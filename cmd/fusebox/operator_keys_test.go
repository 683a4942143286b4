package main

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnOperatorRunsADrillAndEndsIt(t *testing.T) {
	t.Parallel()
	o := newIncident(t).serve()
	o.expect(0, "fault delay payment 5ms --share 25% --author ann", "25% of attempts start 5ms late", "fusebox fault auto payment")
	o.expect(0, "fault fail payment --for 10m", "100% of attempts fail unsent", "It replaces the override by ann")
	if got := o.get("/pay"); got < http.StatusInternalServerError {
		t.Errorf("got %d", got)
	}
	o.expect(0, "status", `fault +payment +drill`)
	o.expect(0, `__complete fault auto ""`, `^payment\n:`)
	o.expect(0, "fault auto payment", "is over")
	o.wantStatus("/pay", http.StatusOK)
	o.expect(0, "why --search ann", "delayed 5ms")
	o.expect(2, "fault fail payment --share lots", "--share")
	o.expect(1, "fault fail payment --share 0%", "share")
	o.expect(2, "fault delay payment", "a delay")
}

func TestAnOperatorInspectsBansAndResetsOneKey(t *testing.T) {
	t.Parallel()
	in := newIncident(t)
	file := filepath.Join(in.dir, "fusebox.yaml")
	rules, err := os.ReadFile(file)
	in.must(err)
	keyed := strings.NewReplacer("{rate: 1000/s}", "{rate: 3/d, by: [query.token, method]}", "consecutive: 3,", "by: query.shop, consecutive: 3,")
	in.must(os.WriteFile(file, []byte(keyed.Replace(string(rules))), 0o600))
	o := in.serve()
	const key = " --key s3cret --key GET"

	o.wantStatus("/checkout?token=s3cret", http.StatusOK)
	shown := o.expect(0, "limit show checkout --json"+key, `"remaining": 2`)
	o.expect(0, "limit reset checkout", "for calls without a key")
	shown += o.expect(0, "limit reset checkout --json --reason refund"+key)
	shown += o.expect(0, "limit show checkout"+key, `3/day +0 +3 `)
	shown += o.expect(0, "limit set checkout 0/s"+key, "To undo it: fusebox limit auto checkout --key ")
	o.wantStatus("/checkout?token=s3cret", http.StatusTooManyRequests)
	o.wantStatus("/checkout?token=other", http.StatusOK)
	shown += o.expect(0, "why checkout", `limit +checkout \S+ +0/s`, "count reset.*refund")
	o.expect(1, "limit auto checkout", "no override")
	if shown += o.expect(0, "limit auto checkout --json"+key); strings.Contains(shown, "s3cret") {
		t.Errorf("the secret shows:\n%s", shown)
	}
	o.expect(2, `limit set checkout 0/s --key ""`, "--key is empty")
	o.expect(2, "limit set checkout 0/s --key Jos\xe9 --key GET", "not text in UTF-8")

	o.expect(0, "breaker open payment --key acme", "for the key")
	o.wantStatus("/pay?shop=acme", http.StatusServiceUnavailable)
	o.wantStatus("/pay?shop=other", http.StatusOK)
	o.expect(0, "status", `key +payment \S+ +open`)
	o.expect(0, "breaker auto payment --key acme")
	o.wantStatus("/pay?shop=acme", http.StatusOK)
}
