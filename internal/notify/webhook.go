package notify

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"syscall"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
)

const (
	maxQueued = 100
	// maxQuotas leaves room for the many customers who may reach a share together.
	maxQuotas   = 5000
	postTimeout = 10 * time.Second
	// A message is sent again after firstRetry, twice that, and so on up to maxRetry, until giveUpAfter.
	firstRetry  = time.Second
	maxRetry    = time.Minute
	giveUpAfter = 15 * time.Minute
	// lastPosts is how long a notifier that is stopping goes on sending.
	lastPosts = 2 * time.Second
)

// A webhook delivers messages in order. Its URL is a secret, so no error has any part of it.
type webhook struct {
	url    string
	format Format
	client *http.Client
	queue  chan message
	quotas chan message // sent while queue is empty
}

func newWebhook(address string, format Format) (*webhook, error) {
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("the webhook must be a URL that starts with http:// or https://")
	}
	client := &http.Client{Timeout: postTimeout, CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }}
	return &webhook{
		url: address, format: cmp.Or(format, formatOf(u.Hostname())), client: client,
		queue: make(chan message, maxQueued), quotas: make(chan message, maxQuotas),
	}, nil
}

// push never waits: a full queue drops its oldest message. Only one goroutine may call it.
func (w *webhook) push(m message) (dropped bool) {
	if len(w.queue) == cap(w.queue) {
		select {
		case <-w.queue:
			dropped = true
		default:
		}
	}
	w.queue <- m
	return dropped
}

// deliver sends messages until the queue is closed and empty, or ctx ends. It reports the outcome of each attempt.
func (w *webhook) deliver(ctx context.Context, report func(error)) {
	for m, ok := w.next(); ok; m, ok = w.next() {
		body, _ := json.Marshal(w.format.body(m)) // it holds nothing that JSON cannot
		began := time.Now()
		for wait := firstRetry; ; wait = min(2*wait, maxRetry) {
			retry, err := w.post(ctx, body)
			if ctx.Err() != nil {
				return
			}
			if report(err); !retry || time.Since(began) > giveUpAfter || clock.Sleep(ctx, wait) != nil {
				break
			}
		}
	}
}

// next waits for a message. Trouble goes first.
func (w *webhook) next() (m message, ok bool) {
	select {
	case m, ok = <-w.queue:
	default:
		select {
		case m, ok = <-w.queue:
		case m, ok = <-w.quotas:
		}
	}
	if !ok && len(w.quotas) > 0 {
		return <-w.quotas, true
	}
	return m, ok
}

func (w *webhook) post(ctx context.Context, body []byte) (retry bool, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, w.url, bytes.NewReader(body))
	if err != nil {
		return false, errors.New("its URL is not valid")
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := w.client.Do(req)
	if err != nil {
		return true, withoutAddress(err)
	}
	_ = resp.Body.Close() // unread, since it could be of any size
	switch code := resp.StatusCode; {
	case code < http.StatusMultipleChoices:
		return false, nil
	case code < http.StatusBadRequest:
		return false, fmt.Errorf("HTTP %d: redirects are not followed, so give the final URL", code)
	default:
		retry = code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout
		return retry, fmt.Errorf("HTTP %d %s", code, http.StatusText(code))
	}
}

func withoutAddress(err error) error {
	if _, ok := errors.AsType[*net.DNSError](err); ok {
		return errors.New("its host name could not be looked up")
	} else if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return errors.New("its certificate is not trusted")
	} else if netErr, ok := errors.AsType[net.Error](err); ok && netErr.Timeout() {
		return fmt.Errorf("no response within %v", postTimeout)
	} else if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno
	}
	return errors.New("the connection ended without a valid response")
}
