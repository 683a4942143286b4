package fuseotel

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// OnAttempt measures an attempt, and adds the event fusebox.attempt or fusebox.rejection to ctx's span.
func (t *Telemetry) OnAttempt(ctx context.Context, a fusebox.Attempt) {
	if a.Admitted {
		t.attempts.Record(ctx, a.Duration.Seconds(), metric.WithAttributes(attribute.String("guard", a.Guard)))
	}
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	name, attributes := "fusebox.attempt", describe(a.Guard, a.Err)
	add := func(present bool, kv attribute.KeyValue) {
		if present {
			attributes = append(attributes, kv)
		}
	}
	add(true, attribute.Int("fusebox.attempt", a.Number))
	add(a.Admitted, attribute.Float64("fusebox.duration", a.Duration.Seconds()))
	add(a.Hedge, attribute.Bool("fusebox.hedge", true))
	add(a.Replica != "", attribute.String("fusebox.replica", a.Replica))
	add(a.Delay > 0, attribute.Float64("fusebox.delay", a.Delay.Seconds()))
	add(a.Admitted && a.NoRetry != "", attribute.String("fusebox.no_retry", a.NoRetry))
	if rejection, ok := errors.AsType[*fusebox.Rejection](a.Err); ok && !a.Admitted {
		name = "fusebox.rejection"
		add(true, attribute.String("fusebox.reason", rejection.Reason.Error()))
		add(true, attribute.String("fusebox.rule", rejection.Rule))
		add(rejection.RetryAfter > 0, attribute.Float64("fusebox.retry_after", rejection.RetryAfter.Seconds()))
	}
	span.AddEvent(name, trace.WithAttributes(attributes...))
}

// OnFallback adds the event fusebox.fallback to ctx's span.
func (t *Telemetry) OnFallback(ctx context.Context, guard string, cause error) {
	if span := trace.SpanFromContext(ctx); span.IsRecording() {
		span.AddEvent("fusebox.fallback", trace.WithAttributes(describe(guard, cause)...))
	}
}

func describe(guard string, err error) []attribute.KeyValue {
	const longest = 500
	attributes := []attribute.KeyValue{attribute.String("fusebox.guard", guard)}
	if err != nil {
		attributes = append(attributes, attribute.String("fusebox.error", problem.Clip(fmt.Sprint(err), longest)))
	}
	return attributes
}
