package fuseotel

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/fusebox/fusebox/internal/engine/chain"
)

// Propagator returns inner, made to leave the member "fusebox" of baggage to Fusebox's adapters.
//
// Instrumentation that reads a request before them, and writes a call's headers after them, would otherwise put a
// client's own member in the place of theirs. That is always so for gRPC's stats handlers.
func Propagator(inner propagation.TextMapPropagator) propagation.TextMapPropagator {
	return propagator{inner}
}

type propagator struct{ propagation.TextMapPropagator }

func (p propagator) Inject(ctx context.Context, carrier propagation.TextMapCarrier) {
	get := func(key string) []string {
		if line := carrier.Get(key); line != "" {
			return []string{line}
		}
		return nil
	}
	set := func(key string, lines []string) { carrier.Set(key, strings.Join(lines, ",")) }
	own, _ := chain.GRPC.Find(get) // a carrier's keys are in lower case
	p.TextMapPropagator.Inject(ctx, carrier)
	chain.GRPC.Replace(get, set, own)
}
