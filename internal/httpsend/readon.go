package httpsend

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// readsOn reports whether a response is to be read to its cost even if its caller leaves.
func readsOn(res *http.Response, sources []string) bool {
	return httpwatch.ReadsOn(res.StatusCode, res.Header, sources) && !inMemory(res.Body)
}

// roundTrip sends out. If the response is one to read on, its body outlives out's context by httpwatch.ReadOnFor.
func roundTrip(rt http.RoundTripper, out *http.Request, sources []string) (*http.Response, error) {
	if !httpwatch.ReadsBody(sources) {
		return rt.RoundTrip(out)
	}
	ctx := httpwatch.Linger(out.Context())
	res, err := rt.RoundTrip(out.WithContext(ctx))
	if err == nil && res.StatusCode == http.StatusSwitchingProtocols {
		ctx.Detach()
		return res, nil // the connection outlives its request's context in any case
	}
	if err != nil || res.Body == nil || res.Body == http.NoBody {
		if errors.Is(err, context.Canceled) && ctx.Err() != nil {
			err = ctx.Err() // which may be a deadline
		}
		ctx.Release()
		return res, err
	}
	if readsOn(res, sources) {
		ctx.ReadOn(func() bool { return false }) // a readOnBody closes the body once its cost is known
	}
	res.Body = &detachedBody{res.Body, ctx.Release}
	return res, nil
}

// A detachedBody releases its request's context when it ends.
type detachedBody struct {
	io.ReadCloser
	release func()
}

func (b *detachedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.release()
	}
	return n, err
}

func (b *detachedBody) Close() error {
	defer b.release()
	return b.ReadCloser.Close()
}

// meter makes a response that has its permits attached fit for the caller.
func (c *Call) meter(ctx context.Context, res *http.Response, sources []string) {
	if body, ok := res.Body.(meteredBody); ok && readsOn(res, sources) {
		res.Body = newReadOnBody(ctx, body)
	}
	if c.askedForUsage {
		hideUsage(res)
	}
}

// A meteredBody is a body whose cost is being looked for.
type meteredBody interface {
	io.ReadCloser
	// costIsFinal reports whether reading more would tell nothing of the cost.
	costIsFinal() bool
}

func (b *permitBody) costIsFinal() bool      { return b.watch.CostIsFinal() }
func (b *idleTimeoutBody) costIsFinal() bool { return b.inner.costIsFinal() }

type meteredKey struct{}

// CountMetered returns a context under which each response whose cost is being looked for is
// in open, until it is settled. That may be after its caller has left, so a server that stops waits for it.
func CountMetered(ctx context.Context, open *sync.WaitGroup) context.Context {
	return context.WithValue(ctx, meteredKey{}, open)
}

// A readOnBody lets its caller leave at once, by Close or by its context, and then reads on until the cost is known.
// A goroutine does the reading, since a Read that is under way could not be left without ending the response.
type readOnBody struct {
	inner meteredBody
	from  *io.PipeReader
	to    *io.PipeWriter
	// start is called by Read and Close only. Until then the caller may look at the trailers, which reading fills in.
	start func()
	leave func()
	// ended ends when inner has been closed.
	ended     context.Context
	end       func()
	stopWatch func() bool
}

func newReadOnBody(ctx context.Context, inner meteredBody) *readOnBody {
	b := &readOnBody{inner: inner}
	b.from, b.to = io.Pipe()
	ended, markEnded := context.WithCancel(context.Background())
	b.ended = ended
	if open, ok := ctx.Value(meteredKey{}).(*sync.WaitGroup); ok {
		open.Add(1)
		context.AfterFunc(ended, open.Done)
	}
	b.end = sync.OnceFunc(func() {
		_ = inner.Close() // nobody is left to tell
		markEnded()
	})
	b.start = sync.OnceFunc(func() { go b.pump() })
	b.leave = sync.OnceFunc(b.endWhenDue)
	b.stopWatch = context.AfterFunc(ctx, func() {
		b.to.CloseWithError(drive.OrTimeout(ctx, ctx.Err()))
		if drive.TimedOut(ctx) {
			b.end()
		}
		b.leave()
	})
	return b
}

func (b *readOnBody) pump() {
	defer b.stopWatch()
	defer b.end()
	buf := make([]byte, httpguard.ChunkSize)
	for {
		n, err := b.inner.Read(buf)
		callerLeft := false
		if n > 0 {
			_, pipeErr := b.to.Write(buf[:n])
			callerLeft = pipeErr != nil
		}
		if err != nil || callerLeft && b.inner.costIsFinal() {
			b.to.CloseWithError(err)
			return
		}
	}
}

// endWhenDue ends the body of a caller that has left: now if its cost is known, and otherwise after httpwatch.ReadOnFor.
func (b *readOnBody) endWhenDue() {
	if b.inner.costIsFinal() {
		b.end()
		return
	}
	timer := time.AfterFunc(httpwatch.ReadOnFor, b.end)
	context.AfterFunc(b.ended, func() { timer.Stop() })
}

func (b *readOnBody) Read(p []byte) (int, error) {
	b.start()
	return b.from.Read(p)
}

func (b *readOnBody) Close() error {
	_ = b.from.Close() // it never fails
	b.leave()
	b.start()
	return nil
}
