package fusebox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/rules"
)

func TestABoxWithNoStoreSaysSoAndStillNotifies(t *testing.T) {
	const limits = "limits: {plan: {rate: 100/month, notify_at: [7%, 100%]}, quick: {rate: 5/s}}"
	story(t, limits, func(t *testing.T, r *rig) {
		equal(t, strings.Count(r.logged(), "with no store"), 1)
		equal(t, r.limit("plan").KeptIn, fusebox.KeptInMemory)
		equal(t, r.limit("quick").KeptIn, "")
		contains(t, r.Limiter("plan").Usage(t.Context(), "", nil).Error(), "has none")
		contains(t, r.Limiter("quick").Usage(t.Context(), "", nil).Error(), "a day or a month")

		for _, month := range []string{"2000-01", "2000-02"} {
			before := len(r.seen(fusebox.KindQuota))
			for i := range 8 {
				r.Limiter("plan").Allow("ann")
				time.Sleep(time.Second)
				equal(t, len(r.seen(fusebox.KindQuota))-before, min(1, (i+1)/7))
			}
			equal(t, r.seen(fusebox.KindQuota)[before].Cause, "key ann has spent 7% of 100/month in "+month)
			time.Sleep(31 * 24 * time.Hour)
		}
	})
}

func TestAMonthSurvivesAReloadToAShortBucketAndBack(t *testing.T) {
	const month = "limits: {plan: {rate: 100/month}}"
	story(t, month, func(t *testing.T, r *rig) {
		_, err := r.Limiter("plan").Take(t.Context(), "ann", 100)
		must(t, err)
		r.reload("limits: {plan: {rate: 10/s}}")
		time.Sleep(time.Minute)
		equal(t, r.Limiter("plan").Allow("ann"), true)
		time.Sleep(time.Hour)
		r.reload(month)
		equal(t, r.Limiter("plan").Allow("ann"), false)
	})
}

func TestNotifyAtNeedsPeriodsAndDifferentShares(t *testing.T) {
	for limit, want := range map[string]string{
		"rate: 10/d, notify_at: [80%]":          "algorithm: fixed-window",
		"rate: 10/month, notify_at: [80%, 0.8]": "80% twice",
		"rate: 10/month, notify_at: [120%]":     "100%",
		"rate: 10/month, notify_at: [0%]":       "0%",
	} {
		_, err := rules.Parse([]byte("limits: {l: {" + limit + "}}"))
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", limit, err, want)
		}
	}
}

func TestALocalStoreGoesOnlyBesideRedis(t *testing.T) {
	folder, err := diskstore.Open(t.TempDir())
	must(t, err)
	if _, err := fusebox.New(fusebox.Rules{}, &fusebox.Options{LocalStore: folder}); err == nil {
		t.Error("it was taken without a Store")
	}
}
