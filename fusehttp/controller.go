package fusehttp

import (
	"bufio"
	"context"
	"net"
	"net/http"
	"time"

	"github.com/fusebox/fusebox"
)

// Hijack implements [http.Hijacker]. The call is a success from then on.
func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.respondIfTimedOut() {
		return nil, nil, fusebox.ErrTimeout
	}
	conn, buffered, err := w.control.Hijack()
	if err == nil {
		w.status = http.StatusSwitchingProtocols
		w.stall.Store(0)
		w.permit.Established()
		w.visit.End()
	}
	return conn, buffered, err
}

// SetReadDeadline serves [http.ResponseController], and ends the stall timeout on reading.
func (w *writer) SetReadDeadline(t time.Time) error {
	w.upload.DisableTimeout()
	return w.control.SetReadDeadline(t)
}

// SetWriteDeadline serves [http.ResponseController], and ends the stall timeout on writing.
func (w *writer) SetWriteDeadline(t time.Time) error {
	w.stall.Store(0)
	return w.control.SetWriteDeadline(t)
}

// EnableFullDuplex serves [http.ResponseController].
func (w *writer) EnableFullDuplex() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.control.EnableFullDuplex()
}

// CloseNotify tells when the request's context ends. It is deprecated in
// net/http, but gin's streams panic on a ResponseWriter without it.
func (w *writer) CloseNotify() <-chan bool {
	ended := make(chan bool, 1)
	context.AfterFunc(w.permit.Context(), func() { ended <- true })
	return ended
}

// Unwrap returns the server's ResponseWriter.
func (w *writer) Unwrap() http.ResponseWriter { return w.base }
