package redisstore

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/engine/limit"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
)

// exercise uses every script, and every command in them.
func exercise(t *testing.T, url string) {
	t.Helper()
	in := start(t, url)
	in.awaitHealth("<nil>")
	for name, kind := range kinds() {
		a := one(name, "k", spec(kind, 2, 1e5*time.Hour))
		in.GiveBack([]store.Claim{a}, in.take(a))
		in.awaitIdle()
		want := 2
		if kind == limit.LeakyBucket {
			want = 1
		}
		in.admits(want, 4, a)
	}
	exerciseQuotas(t, in)
	in.put("k", time.Hour)
	in.awaitOverrides("k")
	in.append(store.Entry{Name: "n", Data: []byte("1")})
	in.wantJournal("n", 1, "1")
	if reports, err := in.Reports(t.Context()); err != nil || len(reports) != 1 {
		t.Errorf("reports: %s, %v", reports, err)
	}
	if err := in.Delete(t.Context(), "k"); err != nil {
		t.Error(err)
	}
}

// exerciseQuotas uses the modes that read, correct and reset a key, with a tier and a calendar.
func exerciseQuotas(t *testing.T, in instance) {
	t.Helper()
	ctx := t.Context()
	month := limit.NewSpec(limit.Rule{Kind: limit.FixedWindow, N: 9, Burst: 9, Per: 720 * time.Hour, Zone: time.UTC, Monthly: true}, 0)
	for name, s := range map[string]*limit.Spec{"month": month, "tiered": spec(limit.TokenBucket, 9, 1e5*time.Hour)} {
		s.Tier = 7
		wantSpent := func(want int64) {
			t.Helper()
			if u, err := in.Usage(ctx, name, "k", s); err != nil || u.Spent != want {
				t.Errorf("%s: %+v, %v, want %d spent", name, u, err, want)
			}
		}
		at := in.take(one(name, "k", s))[0].At
		err := errors.Join(in.adjust(name, "k", limit.Adjustment{Spec: s, Permits: 4}), in.adjust(name, "k", limit.Adjustment{Spec: s, Permits: -2, At: at}))
		wantSpent(3)
		errs := in.Correct(ctx, []store.Correction{{Limit: name, Caller: fingerprint.Of("k"), Adjustment: limit.Adjustment{Spec: s, Permits: 5}}})
		wantSpent(8)
		tier, tierErr := in.Tier(ctx, name, "k")
		if err := errors.Join(err, errs[0], tierErr, in.Reset(ctx, name, "k")); err != nil || tier != 7 {
			t.Errorf("%s: tier %d, %v", name, tier, err)
		}
		wantSpent(0)
	}
}

// Valkey is not in every distribution, so this takes it from PATH if it is there.
func TestEveryServerOnPath(t *testing.T) {
	t.Parallel()
	exercise(t, redistest.Start(t).URL()+"/3")
	if valkey, err := exec.LookPath("valkey-server"); err == nil {
		exercise(t, "valkey://"+redistest.StartProgram(t, valkey).Addr)
		exercise(t, "valkey://:secret@"+redistest.StartProgram(t, valkey, `rename-command HELLO ""`, "requirepass secret").Addr)
	}
}

func TestUnixSocket(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "s")
	redistest.Start(t, "unixsocket "+socket)
	exercise(t, "unix://"+socket)
}

func TestPassword(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, "requirepass p@ss/w#rd")
	exercise(t, "redis://:p%40ss%2Fw%23rd@"+server.Addr)
	start(t, server.URL()).awaitHealth("wants a password")
	in := start(t, "redis://:hunter2@"+server.Addr)
	if reported := in.awaitHealth("wrong password"); strings.Contains(reported, "hunter2") {
		t.Errorf("the password is shown: %s", reported)
	}
	in.fails("WRONGPASS", hourly("l"))
}

func TestAServerThatQuotesThePasswordDoesNotGetItShown(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, `rename-command HELLO ""`, `rename-command AUTH ""`)
	if reported := start(t, "redis://:hunter2@"+server.Addr).awaitHealth("unknown command"); strings.Contains(reported, "hunter2") {
		t.Errorf("the password is shown: %s", reported)
	}
}

func TestTheDocumentedACLIsEnough(t *testing.T) {
	t.Parallel()
	page, err := os.ReadFile("../docs/reference/redis.md")
	if err != nil {
		t.Fatal(err)
	}
	command := strings.Fields(string(regexp.MustCompile("ACL SETUSER[^`]*").Find(page)))
	server := redistest.Start(t)
	server.Do(command...)
	exercise(t, "redis://fusebox:PASSWORD@"+server.Addr+"/1?namespace=shop")
	start(t, "redis://fusebox:PASSWORD@"+server.Addr+"?namespace=other").awaitHealth("lacks a permission")

	nodes := redistest.StartCluster(t)
	for _, node := range nodes {
		node.Do(command...)
	}
	exercise(t, "redis://fusebox:PASSWORD@"+nodes[0].Addr+"?namespace=shop")
}

func TestTLS(t *testing.T) {
	t.Parallel()
	server := redistest.StartTLS(t)
	files := url.Values{"ca_file": {server.CertFile}, "cert_file": {server.CertFile}, "key_file": {server.KeyFile}}
	exercise(t, "rediss://"+server.TLSAddr+"?"+files.Encode())
	start(t, "rediss://"+server.TLSAddr).awaitHealth("certificate")

	cert, err := tls.LoadX509KeyPair(server.CertFile, server.KeyFile)
	if err != nil {
		t.Fatal(err)
	}
	opts := Options{Timeout: longTimeout, TLS: &tls.Config{Certificates: []tls.Certificate{cert}}}
	startAs(t, "a", open(t, "rediss://"+server.TLSAddr+"?ca_file="+url.QueryEscape(server.CertFile), opts)).awaitService()
}

func TestSentinelFailover(t *testing.T) {
	t.Parallel()
	sentinel := redistest.StartSentinel(t)
	exercise(t, sentinel.URL()+"&namespace=other")
	in := start(t, sentinel.URL())
	in.admits(3, 3, hourly("l"))
	redistest.Eventually(t, "the replica has the count", func() bool {
		key := in.key(hourly("l"))
		return sentinel.Replica.Int("EXISTS", key) == 1 && sentinel.Replica.Text("GET", key) == sentinel.Primary.Text("GET", key)
	})
	sentinel.Do("SENTINEL", "FAILOVER", "main")
	redistest.Eventually(t, "the new primary counts", func() bool {
		a := hourly(fmt.Sprint(time.Now().UnixNano()))
		if addr, _ := sentinel.Do("SENTINEL", "GET-MASTER-ADDR-BY-NAME", "main").AsStrSlice(); addr[1] != sentinel.Replica.Port() {
			return false
		}
		_, err := in.Take(t.Context(), []store.Claim{a})
		return err == nil && sentinel.Replica.Int("EXISTS", in.key(a)) == 1
	})
	in.awaitHealth("<nil>")
	in.admits(2, 5, hourly("l"))
}

func TestCluster(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	exercise(t, nodes[0].URL()+"?namespace=other")
	in, _ := startWithFakeClock(t, nodes[0].URL()+"?addr="+nodes[1].Addr)
	three := spec(limit.SlidingLog, 3, time.Hour)

	t.Log("any text is a key or a limit's name")
	for _, key := range []string{"", "{", "}a", "{}", "{a}", "a\r\nb\x00", strings.Repeat("x", 1<<20)} {
		in.admits(3, 5, one("{odd}", key, three), one("}", key, three))
	}

	t.Log("callers spread over the nodes")
	if got := in.callConcurrently(500, func(i int) []store.Claim { return []store.Claim{one("spread", fmt.Sprint(i%100), three)} }); got != 300 {
		t.Errorf("admitted %d, want 300", got)
	}
	for _, node := range nodes {
		if n := len(node.Keys("*spread")); n < 15 {
			t.Errorf("%s has only %d of 100 keys", node.Addr, n)
		}
	}

	t.Log("a refusal in one slot spends nothing in another, in either order")
	for name, kind := range kinds() {
		if kind == limit.LeakyBucket {
			continue
		}
		for _, keys := range [][2]string{{"a", "b"}, {"", "b"}, {"a", ""}} {
			group, route := one(name+"group"+keys[1], keys[0], spec(kind, 10, time.Hour)), one(name+"route"+keys[0], keys[1], three)
			in.admits(3, 5, group, route)
			in.admits(0, 2, route, group)
			in.admits(7, 10, group)
		}
	}

	t.Log("nothing is over-admitted across slots, and a refusal gives every wait")
	all := one("all", "", spec(limit.TokenBucket, 40, time.Hour))
	if got := in.callConcurrently(400, func(i int) []store.Claim { return []store.Claim{all, one("each", fmt.Sprint(i%20), three)} }); got != 40 {
		t.Errorf("admitted %d, want 40", got)
	}
	if v := in.take(one("spread", "1", three), all); v[0].Wait != time.Hour || v[1].Wait != 90*time.Second {
		t.Errorf("%+v", v)
	}

	t.Log("a node goes and comes back")
	nodes[2].Stop()
	redistest.Eventually(t, "calls fail", func() bool {
		_, err := in.Take(t.Context(), []store.Claim{one("l", time.Now().String(), three)})
		return err != nil
	})
	nodes[2].Restart()
	redistest.Eventually(t, "every node serves", func() bool {
		for i := range 20 {
			if _, err := in.Take(t.Context(), []store.Claim{one("l", fmt.Sprint(i), three)}); err != nil {
				return false
			}
		}
		return true
	})
}

func TestAClusterIsFollowedAfterTheOnlyNodeInTheURLDies(t *testing.T) {
	t.Parallel()
	nodes := redistest.StartCluster(t)
	// The node with the overrides is the one whose loss makes the store connect afresh.
	start(t, nodes[0].URL()).put("k", time.Hour)
	primary := nodes[slices.IndexFunc(nodes, func(s *redistest.Server) bool { return len(s.Keys("*overrides")) > 0 })]
	replica := redistest.AddReplica(t, nodes, primary)

	in := startAs(t, "b", open(t, primary.URL(), Options{Timeout: longTimeout}))
	a := one("l", "default", spec(limit.TokenBucket, 5, time.Hour))
	for a.Cost = 3; len(primary.Keys("*}:l")) == 0; in.admits(1, 1, a) {
		a.Key += "x"
	}
	redistest.Eventually(t, "the replica has the count", func() bool { return len(replica.Keys("*}:l")) > 0 })
	primary.Stop()
	in.awaitHealth("redis at")
	replica.Do("CLUSTER", "FAILOVER", "TAKEOVER")
	in.awaitHealth("<nil>")
	a.Cost = 1
	in.admits(2, 5, a)
	in.put("later", time.Hour)
}
