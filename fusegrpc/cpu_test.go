package fusegrpc

import (
	"context"
	"testing"

	"google.golang.org/grpc"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestCallsThatQueueInTheSchedulerHavePriorities(t *testing.T) {
	box := newBox(t, fusebox.Policy{Bulkhead: &fusebox.Bulkhead{Max: fusebox.Auto}})
	intercept := UnaryServerInterceptor(box.Guard("g"), nil)
	webtest.WantSchedulerCounted(t, func(priority fusebox.Priority, handler func()) {
		ctx, info := fusebox.WithPriority(t.Context(), priority), &grpc.UnaryServerInfo{FullMethod: "/shop.Cart/Add"}
		intercept(ctx, nil, info, func(context.Context, any) (any, error) {
			handler()
			return nil, nil
		})
	})
}
