package replay

import (
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// logged writes n lines of the proxy's own log. Labels are names and their values.
func logged(n int, at time.Time, labels ...string) string {
	var fields []string
	for i := 0; i < len(labels); i += 2 {
		fields = append(fields, fmt.Sprintf("%q:%q", labels[i], fingerprint.Of(labels[i+1])))
	}
	return strings.Repeat(fmt.Sprintf(`{"fusebox":1,"time":%q,"ip":"192.0.2.1","method":"GET","path":"/","status":200,"labels":{%s}}`+"\n",
		at.Format(time.RFC3339), strings.Join(fields, ",")), n)
}

func TestTiersAndMonthsAreReplayed(t *testing.T) {
	rules := oneLimit("rate: 2/month, zone: Asia/Tokyo, by: ip, tiers: {by: header.X-Plan, rates: {pro: 5/month}}")
	december := time.Date(2027, 11, 30, 15, 0, 0, 0, time.UTC)
	r := replay(t, rules, Options{}, logged(3, noon())+logged(4, december.Add(-time.Second), "header.X-Plan", "pro")+logged(5, december, "header.X-Plan", "pro"))
	want(t, "refused", r.Refused, "2")
	wantText(t, r, "limit l: 2/month", true)
	wantText(t, r, "cannot tell header.X-Plan for 3 requests", true)
}

func TestOnlyTheProxysLogSuppliesClaimsAndFields(t *testing.T) {
	for _, name := range []string{"jwt.sub", "body.user"} {
		rules, note := oneLimit("rate: 1/h, by: "+name), "own access log can supply "+name
		wantText(t, replay(t, rules, Options{}, hits(1, "/", 0)), note, true)
		r := replay(t, rules, Options{}, logged(2, noon(), name, "ann")+logged(1, noon(), name, "bob"))
		want(t, "refused", r.Refused, "1")
		wantText(t, r, note, false)
	}
}

func TestCompoundKeysAreReplayed(t *testing.T) {
	r := replay(t, oneLimit("rate: 1/h, by: [ip, route]"), Options{}, hits(1, "/item/1", 0)+hits(1, "/item/2", 1)+hits(1, "/", 2)+hits(2, "/", 3))
	want(t, "most refused", r.Limits[0].MostRefused, "[{192.0.2.1,GET /item/{id} 1}]")

	rules := oneLimit(`rate: 1/h, by: [header.Key, method], overrides: {"vip,GET": 3/h}`)
	want(t, "refused", replay(t, rules, Options{}, logged(4, noon(), "header.Key", "vip", "header.Key, method", "vip,GET")).Refused, "1")
	wantText(t, replay(t, rules, Options{}, hits(1, "/", 0)), "not replayable", true)
}

func TestCostsAreReplayedAsFarAsTheLogCanTell(t *testing.T) {
	r := replay(t, oneLimit("rate: 10/h, cost: 4, settle: header.X-Cost"), Options{}, hits(1, "/", 0, 1, 2))
	want(t, "refused", r.Refused, "1")
	wantText(t, r, "a log has no real costs", true)

	right := hits(1, "/", 0, 1, 2, 3)
	wrong := strings.ReplaceAll(hits(1, "/", 4, 5, 6), `" 200 `, `" 401 `)
	want(t, "refused", replay(t, oneLimit("rate: 2/h, by: ip, charge_on: [401]"), Options{}, right+wrong).Refused, "1")
	want(t, "refused", replay(t, oneLimit("rate: 2/h, charge_on: failure"), Options{}, logged(4, noon())).Refused, "0")
}
