package httpguard

import (
	"context"
	"net/http"

	"github.com/fusebox/fusebox/internal/engine/chain"
)

// Hear tells the request that ctx belongs to what the response to one of its calls says of the services below.
func Hear(ctx context.Context, h http.Header) {
	if reason := h[ReasonHeader]; len(reason) > 0 && Cause(reason[0]) == Full {
		chain.Of(ctx).NoteShed()
	}
}
