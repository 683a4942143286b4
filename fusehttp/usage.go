package fusehttp

import (
	"bytes"
	"io"
	"net/http"

	"github.com/fusebox/fusebox/internal/httpwatch"
)

// A usageReader sees to it that a handler's response gets as far as its cost.
// It is nil unless a limit looks for that in the body.
type usageReader struct {
	// ctx is under the handler's, which so goes on when the client hangs up.
	ctx     *httpwatch.Lingering
	readsOn bool
	// asked is set if the request was changed to ask for its usage, and filter if the response then has that taken out.
	asked  bool
	filter *httpwatch.UsageFilter
}

// ask makes the handler's request ask for its usage, if it needs to.
func (u *usageReader) ask(r *http.Request, sources []string) {
	if u == nil || !httpwatch.MayAskForUsage(r, sources) || !httpwatch.IsChatPath(r.URL) {
		return
	}
	data, whole, _ := httpwatch.ReadChatRequest(r.Body) // the handler meets any error when it reads on
	rest := io.Reader(r.Body)
	if whole {
		data, u.asked = httpwatch.AskForUsage(r, data)
		rest = http.NoBody
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(data), rest), r.Body}
}

// begin takes the response's header, before that is sent.
func (u *usageReader) begin(w *writer) {
	if u == nil || !httpwatch.ReadsOn(w.status, w.header, w.sources) {
		return
	}
	u.readsOn = true
	u.ctx.ReadOn(w.watch.CostIsFinal)
	if u.asked {
		u.filter = httpwatch.NewUsageFilter(w.header)
	}
}

func (u *usageReader) isReadingOn() bool { return u != nil && u.readsOn }

// write takes all of p even if the client has left, until the cost is known.
func (u *usageReader) write(w *writer, p []byte) (int, error) {
	visible := p
	if u.filter != nil {
		visible = u.filter.Pass(p)
	}
	_, err := w.send(visible)
	if err != nil {
		return 0, err
	}
	_, _ = w.watch.Write(p) // it never fails
	if u.ctx.Left() && w.watch.CostIsFinal() {
		u.ctx.Release()
	}
	return len(p), nil
}

// end sends a last line that the handler left unfinished.
func (u *usageReader) end(w *writer) {
	if u == nil || u.filter == nil {
		return
	}
	if rest := u.filter.End(); len(rest) > 0 && w.claim(http.StatusOK) {
		_, _ = w.send(rest) // the handler has returned, so nobody is left to tell
	}
}
