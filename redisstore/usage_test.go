package redisstore_test

import (
	"encoding/hex"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

const soldPlans = "rate: 10/month, by: header.Key, show_keys: true, notify_at: [80%, 100%], " +
	"tiers: {by: plan, rates: {pro: 20/month, max: unlimited}}"

// sellers are instances with the limit l behind the guard g, and the notices that they have given.
type sellers struct {
	*testing.T
	url   string
	rules fusebox.Rules
	boxes []*fusebox.Box

	mu      sync.Mutex
	notices []string
}

func newSellers(t *testing.T, url, limit string, n int) *sellers {
	t.Helper()
	r, err := rules.Parse([]byte("limits: {l: {scope: fleet, " + limit + "}}\nguards: {g: {limits: [l]}}"))
	webtest.Must(t, err)
	s := &sellers{T: t, url: url, rules: r}
	for range n {
		s.boxes = append(s.boxes, s.start())
	}
	return s
}

func (s *sellers) start() *fusebox.Box {
	s.Helper()
	shared, err := redisstore.Open(s.url+longTimeout, nil)
	webtest.Must(s, err)
	note := func(e fusebox.Event) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if e.Kind == fusebox.KindQuota {
			s.notices = append(s.notices, fmt.Sprint(e.Key, " ", e.Figures[0].Threshold))
		}
	}
	box, err := fusebox.New(s.rules,
		&fusebox.Options{Store: shared, Logger: slog.New(slog.DiscardHandler), OnEvent: note})
	webtest.Must(s, err)
	s.Cleanup(func() { _ = box.Close() })
	return box
}

// call spreads calls over the instances, all at once.
func (s *sellers) call(n int, key, plan string) {
	var calls sync.WaitGroup
	for i := range n {
		g := s.boxes[i%len(s.boxes)].Guard("g").By("header.Key", key).By("plan", plan)
		calls.Go(func() { _, _ = g.Check(s.Context()) })
	}
	calls.Wait()
}

func (s *sellers) awaitUsage(want string) {
	s.Helper()
	redistest.Eventually(s, "usage is "+want, func() bool {
		var rows []fusebox.KeyUsage
		err := s.boxes[0].Limiter("l").Usage(s.Context(), "", func(u fusebox.KeyUsage) error {
			rows = append(rows, u)
			return nil
		})
		s.Log(rows, err)
		return fmt.Sprint(rows) == want
	})
}

// wantNotices closes the instances, so that every event has been delivered.
func (s *sellers) wantNotices(want string) {
	s.Helper()
	for _, box := range s.boxes {
		webtest.Must(s, box.Close())
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(slices.Sorted(slices.Values(s.notices)), ", "); got != want {
		s.Errorf("the notices are %q, want %q", got, want)
	}
}

func TestAFleetAddsUpItsUsageAndNotifiesOnce(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(testing.TB) string{
		"server":  func(tb testing.TB) string { return redistest.Start(tb).URL() },
		"cluster": func(tb testing.TB) string { return redistest.StartCluster(tb)[0].URL() },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSellers(t, start(t), soldPlans, 3)
			s.call(30, "ann", "")
			s.call(17, "bob", "pro")
			s.call(40, "cy", "max")
			s.call(7, "di", "")
			s.awaitUsage("[{cy max 40} {bob pro 17} {ann  10} {di  7}]")
			d, err := s.boxes[1].Limiter("l").Peek(t.Context(), "cy")
			if err != nil || d.Tier != "max" || d.Spent != 40 {
				t.Errorf("the unlimited customer has %+v, %v", d, err)
			}

			webtest.Must(t, s.boxes[2].Close())
			s.boxes[2] = s.start()
			webtest.Must(t, s.boxes[1].Limiter("l").Reset(t.Context(), "ann"))
			s.call(30, "ann", "")
			s.call(3, "cy", "") // which inherits nothing
			s.awaitUsage("[{cy  43} {ann  20} {bob pro 17} {di  7}]")
			s.wantNotices("ann 0.8, ann 1, bob 0.8")
		})
	}
}

func TestUsageWhoseReplyIsLostIsAddedAndNotifiedOnce(t *testing.T) {
	t.Parallel()
	relay := redistest.NewRelay(t, redistest.Start(t))
	s := newSellers(t, relay.URL(), soldPlans, 1)
	s.call(1, "bob", "")
	s.awaitUsage("[{bob  1}]") // so that Redis has the script
	relay.LoseReply(store.OtherKeys)
	_, err := s.boxes[0].Limiter("l").Take(t.Context(), "ann", 8)
	webtest.Must(t, err)
	s.awaitUsage("[{ann  8} {bob  1}]")
	s.wantNotices("ann 0.8")
}

func TestUsageIsWrittenBackWhenRedisLosesIt(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newSellers(t, redis.URL(), soldPlans, 2)
	s.call(8, "ann", "")
	s.call(20, "cy", "max")
	s.awaitUsage("[{cy max 20} {ann  8}]")
	redis.Stop()
	s.call(10, "cy", "max")
	redis.Restart()
	s.awaitUsage("[{cy max 30} {ann  8}]")
	s.wantNotices("ann 0.8")
}

func TestUsageIsNotAddedToTalliesThatRedisHasJustLost(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	s := newSellers(t, redis.URL(), soldPlans, 2)
	s.call(20, "cy", "max")
	s.awaitUsage("[{cy max 20}]")
	s.call(1, "cy", "max") // so that the second instance knows a lower tally than the first
	s.awaitUsage("[{cy max 21}]")
	redis.Do("FLUSHALL")
	s.boxes[0], s.boxes[1] = s.boxes[1], s.boxes[0]
	s.call(1, "cy", "max")
	s.awaitUsage("[{cy max 22}]")
}

// The value is what format v1 stores for a key that was charged 12 and refunded 2, in the tier pro.
func TestUsageOfFormat1StillOpens(t *testing.T) {
	t.Parallel()
	const value = "0000000000002840" + "0000000000000040" + "0000000000000000" +
		"0000000000000000" + "0000000000000000" + "70726f" + "00" + "616e6e"
	data, err := hex.DecodeString(value)
	webtest.Must(t, err)
	month, key := time.Now().UTC().Format("2006-01"), fingerprint.Of("ann").String()
	redis := redistest.Start(t)
	name := fmt.Sprintf("fusebox:default:v1:usage:{%016x}:%s:l:%d",
		uint64(fingerprint.Of(month+"l")), month, fingerprint.Of(key)%2048)
	redis.Do("HSET", name, key, string(data))

	s := newSellers(t, redis.URL(), soldPlans, 1)
	s.call(1, "ann", "pro")
	s.awaitUsage("[{ann pro 11}]")
	for _, key := range redis.Keys("*usage*") {
		if redis.Int("TTL", key) < 0 {
			t.Errorf("%s never expires", key)
		}
	}
}

func TestABannedKeyWithASpentMonthIsToldWhenItIsReallyAdmitted(t *testing.T) {
	t.Parallel()
	alike(t, "rate: 2/month, by: header.Key", func(q quota) {
		l := q.support.Limiter("l")
		spent, err := l.Take(q.Context(), "ann", 2)
		webtest.Must(q, err)
		ban := fusebox.Override{Kind: fusebox.KindLimit, Name: "l", Key: "ann", Until: time.Now().Add(time.Minute)}
		ban.Rate.Per = time.Second
		_, err = q.support.Override(q.Context(), ban)
		webtest.Must(q, err)
		if d, err := l.Peek(q.Context(), "ann"); err != nil || d.Rate.N != 0 || d.RetryAfter < spent.Reset-time.Minute {
			q.Errorf("the month ends in %s, but the key has %+v, %v", spent.Reset, d, err)
		}
	})
}

func TestAHostInCapitalsIsTheSameKey(t *testing.T) {
	t.Parallel()
	for by, keys := range map[string][2]string{
		"host":         {"shop.example", "Shop.EXAMPLE."},
		"[host, user]": {"shop.example,Ann", "SHOP.example, Ann"},
	} {
		alike(t, "rate: 5/month, by: "+by, func(q quota) {
			q.serving.Limiter("l").Allow(keys[0])
			q.want(keys[1], "1 spent, 4 left of 5/month")
			webtest.Must(q, q.support.Limiter("l").Reset(q.Context(), keys[1]))
			q.want(keys[0], "0 spent, 5 left of 5/month")
		})
	}
}
