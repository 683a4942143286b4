package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
)

func ExampleGuard_State() {
	box := boxOf("guards: {hooks: {breaker: {by: host, consecutive: 1}}}", quiet())
	defer box.Close()
	down, up := box.Guard("hooks").By("host", "a.example"), box.Guard("hooks").By("host", "b.example")
	down.Do(context.Background(), func(context.Context) error { return errors.New("connection refused") })
	fmt.Println(down.State(), up.State())
	// Output: open closed
}

func ExampleLimiter_Reserve() {
	limiter, err := fusebox.NewLimiter(fusebox.Limit{Rate: fusebox.Rate{N: 1, Per: time.Hour}}, nil)
	if err != nil {
		log.Fatal(err)
	}
	for range 3 {
		turn := limiter.Reserve("", 1)
		if turn.Delay() > 90*time.Minute {
			turn.Cancel()
			fmt.Println("too late")
			continue
		}
		fmt.Println("send in", turn.Delay().Round(time.Minute))
	}
	// Output:
	// send in 0s
	// send in 1h0m0s
	// too late
}

func ExampleLimiter_SetRate() {
	limiter, err := fusebox.NewLimiter(fusebox.Limit{Rate: fusebox.Rate{N: 6, Per: time.Hour}, Burst: 1}, nil)
	if err != nil {
		log.Fatal(err)
	}
	limiter.Allow("")
	if err := limiter.SetRate(fusebox.Rate{N: 2, Per: time.Hour}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(limiter.Reserve("", 1).Delay().Round(time.Minute))
	// Output: 30m0s
}

func ExampleLastGood_Coalesce() {
	ctx, box := context.Background(), boxOf("guards: {inventory: {breaker: {}}}", quiet())
	defer box.Close()
	countLamps := func(context.Context) (int, error) { return 7, nil }

	stock := fusebox.NewLastGood[string, int](10*time.Minute, 100_000).Coalesce()
	var shoppers sync.WaitGroup
	for range 3 {
		shoppers.Go(func() { // those that overlap share one call
			count, _, err := stock.Get(ctx, box.Guard("inventory"), "lamp", countLamps)
			fmt.Println(count, err)
		})
	}
	shoppers.Wait()
	// Output:
	// 7 <nil>
	// 7 <nil>
	// 7 <nil>
}
