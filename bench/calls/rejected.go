package main

import (
	"context"
	"errors"
	"time"

	"github.com/sony/gobreaker/v2"
	"golang.org/x/time/rate"

	"github.com/fusebox/fusebox"
)

func succeed(context.Context) error { return nil }

func allowRejected() []contender {
	ours := newBox("limits: {l: {rate: 1/h}}").Limiter("l")
	x := rate.NewLimiter(rate.Every(time.Hour), 1)
	ours.Allow("")
	x.Allow()
	return []contender{
		{"fusebox", func(int) bool { return !ours.Allow("") }},
		{"x/time/rate", func(int) bool { return !x.Allow() }},
	}
}

// breakers returns two that open for an hour at their first failure, and have had that if open is set.
func breakers(open bool) (fusebox.Guard, *gobreaker.CircuitBreaker[int]) {
	ours := newBox("guards: {g: {breaker: {consecutive: 1, open_for: 1h}}}").Guard("g")
	sony := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{
		Timeout: time.Hour, ReadyToTrip: func(gobreaker.Counts) bool { return true },
	})
	if open {
		down := errors.New("down")
		_ = ours.Do(context.Background(), func(context.Context) error { return down })
		_, _ = sony.Execute(func() (int, error) { return 0, down })
	}
	return ours, sony
}

func breakerOpen() []contender {
	ctx := context.Background()
	ours, sony := breakers(true)
	return []contender{
		{"fusebox", func(int) bool { return ours.Do(ctx, succeed) != nil }},
		{"gobreaker", func(i int) bool {
			_, err := sony.Execute(func() (int, error) { return i, nil })
			return err != nil
		}},
	}
}

func breakerState(open bool) []contender {
	ours, sony := breakers(open)
	return []contender{
		{"fusebox", func(int) bool { return (ours.State() == fusebox.Open) == open }},
		{"gobreaker", func(int) bool { return (sony.State() == gobreaker.StateOpen) == open }},
	}
}

// breakerFailing has one call in ten fail: enough for an incident, which records each, and too few to open a breaker.
func breakerFailing() []contender {
	ctx, ours := context.Background(), newBox("guards: {g: {breaker: {}}}").Guard("g")
	sony := gobreaker.NewCircuitBreaker[int](gobreaker.Settings{})
	results := [10]error{errors.New("down")}
	return []contender{
		{"fusebox", func(i int) bool {
			want := results[i%len(results)]
			return errors.Is(ours.Do(ctx, func(context.Context) error { return want }), want)
		}},
		{"gobreaker", func(i int) bool {
			want := results[i%len(results)]
			_, err := sony.Execute(func() (int, error) { return i, want })
			return errors.Is(err, want)
		}},
	}
}
