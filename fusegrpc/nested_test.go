package fusegrpc

import (
	"context"
	"testing"

	"google.golang.org/grpc/codes"
)

func TestAGuardAroundItsInterceptorDoesNotMultiplyRetries(t *testing.T) {
	guard := newBox(t, retrying()).Guard("g").Idempotent()
	r := &fixture{unary: failWith(codes.Unavailable)}
	r.guardClient(guard, nil).start(t)
	err := guard.Do(t.Context(), func(ctx context.Context) error {
		_, err := r.call(ctx)
		return err
	})
	wantCode(t, err, codes.Unavailable)
	r.wantHandled(t, 3)
}
