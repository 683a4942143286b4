package httpsend

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
)

// CanHedge reports whether two copies of r may be in flight at once. A PUT or a DELETE
// is idempotent, but its slower copy could undo a later write.
func CanHedge(r *http.Request) bool {
	switch r.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions:
		return !hasBody(r) && r.Header["Upgrade"] == nil
	}
	return false
}

// hedge is [Call.attempt] with a second attempt beside the first, if that takes longer than after.
func (c *Call) hedge(
	first fusebox.Permit, after time.Duration, outer Permits, next AttemptFunc,
) (fusebox.Permit, reply) {
	outer.racing = true
	race := drive.Race[reply]{
		Try: func(ctx context.Context, permit fusebox.Permit) (reply, bool) {
			c.recordPermit(permit)
			got := c.replyOf(next(ctx, outer.with(permit)))
			return got, got.err == nil && !got.retryable()
		},
		Discard: func(permit fusebox.Permit, got reply) error {
			if got.err == nil {
				defer got.res.Body.Close()
				permit.SetStatus(got.res.StatusCode)
			}
			got.err = drive.OrTimeout(permit.Context(), got.err)
			got.delivered = true
			return c.classify(got)
		},
	}
	finish := race.Run(first, after)
	got := finish.Result
	if got.err != nil || inMemory(got.res.Body) {
		finish.Cancel()
	} else {
		got.res.Body = cancelBody{got.res.Body, finish.Cancel}
	}
	return finish.Permit, got
}

// A cancelBody ends its request's context when it ends itself.
type cancelBody struct {
	io.ReadCloser
	cancel context.CancelFunc
}

func (b cancelBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.cancel()
	}
	return n, err
}

func (b cancelBody) Close() error {
	defer b.cancel()
	return b.ReadCloser.Close()
}
