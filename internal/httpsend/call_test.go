package httpsend

import (
	"context"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func TestAnUnsentPostMovesToAnotherReplicaWithoutARetry(t *testing.T) {
	echo := webtest.Serve(t, func(w http.ResponseWriter, r *http.Request) { io.Copy(w, r.Body) })
	pool := webtest.NewBox(t, fusebox.Rules{}).NewPool("p", fusebox.Guard{})
	pool.SetReplicas([]string{webtest.Refusing(t), webtest.Refusing(t), echo})
	base := webtest.Client(t, false).Transport
	for range 20 {
		r, _ := http.NewRequest(http.MethodPost, "", io.NopCloser(strings.NewReader("pay")))
		var call Call
		res, err := call.DoPool(call.Begin(t.Context(), r, false, nil), pool, Permits{}, func(ctx context.Context, permits Permits) (*http.Response, error) {
			return call.Send(ctx, permits, base, func(out *http.Request) { out.URL, _ = url.Parse(permits.Replica()) })
		})
		call.End()
		webtest.Read(res, err).Want(t, 200, "pay")
	}
}

func TestABodyThatIsClosedUnreadCanStillBeSent(t *testing.T) {
	open := func() (io.ReadCloser, error) {
		r, w := io.Pipe()
		go func() { io.WriteString(w, "pay"); w.Close() }()
		return r, nil
	}
	first, _ := open()
	second, _ := open()
	for _, body := range []io.ReadCloser{(&replayableBody{body: first}).newAttempt(Permits{}), &reopeningBody{body: second, reopen: open}} {
		body.Close()
		if text, err := io.ReadAll(body); string(text) != "pay" {
			t.Errorf("%T gave %q, %v", body, text, err)
		}
	}
}
