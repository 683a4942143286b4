package fusebox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/rules"
)

func boxOf(yaml string, opts *fusebox.Options) *fusebox.Box {
	r, err := rules.Parse([]byte(yaml))
	if err != nil {
		log.Fatal(err)
	}
	box, err := fusebox.New(r, opts)
	if err != nil {
		log.Fatal(err)
	}
	return box
}

func ExampleLastGood() {
	ctx, box := context.Background(), boxOf("guards: {inventory: {timeout: 200ms, breaker: {}}}", quiet())
	defer box.Close()
	var outage error
	countLamps := func(context.Context) (int, error) { return 7, outage }

	stock := fusebox.NewLastGood[string, int](10*time.Minute, 100_000)
	for range 2 {
		count, age, err := stock.Get(ctx, box.Guard("inventory"), "lamp", countLamps)
		fmt.Println(count, "stale:", age > 0, err)
		outage = errors.New("inventory is down")
	}
	// Output:
	// 7 stale: false <nil>
	// 7 stale: true <nil>
}

func ExampleHedged() {
	ctx, box := context.Background(), boxOf("guards: {search: {hedge: {after: 20ms}}}", quiet())
	defer box.Close()
	var attempts atomic.Int64
	search := func(ctx context.Context) (string, error) {
		if attempts.Add(1) == 1 {
			<-ctx.Done() // the first attempt hangs
		}
		return "3 lamps", ctx.Err()
	}

	hits, err := fusebox.Hedged(ctx, box.Guard("search").Idempotent(), search)
	fmt.Println(hits, err)
	// Output: 3 lamps <nil>
}

// A drill proves a fallback, in a test or on a game day.
func ExampleBox_Override_drill() {
	ctx, box := context.Background(), boxOf("guards: {inventory: {timeout: 20ms}}", quiet())
	defer box.Close()

	_, err := box.Override(ctx, fusebox.Override{Kind: fusebox.KindFault, Name: "inventory", Delay: 2 * time.Second})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(box.Guard("inventory").Do(ctx, func(context.Context) error { return nil }))
	// Output: fusebox: guard "inventory": timed out after 20ms
}

func ExampleRetryAfter() {
	ctx, box := context.Background(), boxOf("guards: {partner: {obey_retry_after: 1m}}", quiet())
	defer box.Close()
	partner := box.Guard("partner")
	tooBusy := func(context.Context) error { return fusebox.RetryAfter(errors.New("429"), 30*time.Second) }
	fmt.Println(partner.Do(ctx, tooBusy))

	// Other calls now wait for those 30 s or, like this one, are rejected if they cannot.
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	fmt.Println(errors.Is(partner.Do(ctx, tooBusy), fusebox.ErrLimited))
	// Output:
	// 429
	// true
}

func ExampleGuard_Ready() {
	ctx, box := context.Background(), boxOf("guards: {mail: {breaker: {consecutive: 1, open_for: 10ms}}}", quiet())
	defer box.Close()
	mail, queue := box.Guard("mail"), []error{errors.New("the mail server is down"), nil}

	for len(queue) > 0 && mail.Ready(ctx) == nil {
		// Take a message only now, so that none is taken just to be rejected.
		fmt.Println(mail.Do(ctx, func(context.Context) error { return queue[0] }))
		queue = queue[1:]
	}
	// Output:
	// the mail server is down
	// <nil>
}

func ExampleAttempt() {
	opts := &fusebox.Options{OnAttempt: func(_ context.Context, a fusebox.Attempt) {
		fmt.Printf("%s, attempt %d: %v; retried: %t\n", a.Guard, a.Number, a.Err, a.Err != nil && a.NoRetry == "")
	}}
	backup, err := fusebox.NewGuard("backup", fusebox.Policy{
		Retry: &fusebox.Retry{Attempts: 2, Budget: fusebox.NoBudget},
	}, opts)
	if err != nil {
		log.Fatal(err)
	}
	backup.Idempotent().Do(context.Background(), func(context.Context) error { return errors.New("disk full") })
	// Output:
	// backup, attempt 1: disk full; retried: true
	// backup, attempt 2: disk full; retried: false
}

func ExamplePool() {
	ctx, box := context.Background(), boxOf("guards: {cache: {breaker: {}}}", quiet())
	defer box.Close()
	get := func(_ context.Context, address string) error {
		if address == "10.0.0.1:6379" {
			return fusebox.Unsent(errors.New("connection refused"))
		}
		fmt.Println("served by", address)
		return nil
	}

	pool := box.NewPool("cache", box.Guard("cache")) // once; it follows reloads
	defer pool.Close()
	pool.SetReplicas([]string{"10.0.0.1:6379", "10.0.0.2:6379"})

	err := pool.Idempotent().Do(ctx, func(ctx context.Context, replica string) error {
		return get(ctx, replica)
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: served by 10.0.0.2:6379
}
