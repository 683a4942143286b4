package fusegrpc

import (
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestStreamIdleTakesTheTimeoutsPlaceOnEitherSide(t *testing.T) {
	const messages = 15 // which together outlast both
	sendsThenHangs := func(stream grpc.ServerStream) error {
		for range messages {
			time.Sleep(short)
			if err := stream.SendMsg(&message{}); err != nil {
				return err
			}
		}
		return hang(stream.Context())
	}
	for name, guard := range map[string]func(*fixture, fusebox.Guard) *fixture{
		"client": func(r *fixture, g fusebox.Guard) *fixture { return r.guardClient(g, nil) },
		"server": func(r *fixture, g fusebox.Guard) *fixture { return r.guardServer(g, nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			box := newBox(t, fusebox.Policy{Timeout: ample, StreamIdle: ample})
			stream, err := guard(&fixture{stream: sendsThenHangs}, box.Guard("g")).start(t).open(t.Context())
			webtest.Must(t, err)
			for range messages {
				webtest.Must(t, stream.RecvMsg(&message{}))
			}
			wantCode(t, stream.RecvMsg(&message{}), codes.DeadlineExceeded)
			webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Timeout: 1})
		})
	}
}
