package proxy

import (
	"cmp"
	"encoding/json"
	"maps"
	"mime"
	"net/http"
	"path/filepath"
	"strconv"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/problem"
)

type fallback struct {
	*section.Fallback
	status int // 0 for the cause's
	header http.Header
	body   []byte
}

func (b *builder) fallback(at problem.Path, cfg *section.Fallback) fallback {
	f := fallback{Fallback: cfg, status: cfg.Status, body: []byte(cfg.Body)}
	if cfg.File != "" {
		f.body, _ = b.read(at.To("file"), cfg.File)
	}
	// A cache must not go on serving a fallback once the real response is back.
	f.header = http.Header{"Cache-Control": {"no-store"}, "Content-Length": {strconv.Itoa(len(f.body))}}
	if len(f.body) > 0 {
		f.header.Set("Content-Type", contentType(cfg.File, f.body))
	}
	for name, value := range cfg.Headers {
		f.header.Set(name, value)
	}
	return f
}

func contentType(file string, body []byte) string {
	if byName := mime.TypeByExtension(filepath.Ext(file)); byName != "" {
		return byName
	}
	if json.Valid(body) {
		return "application/json"
	}
	return http.DetectContentType(body)
}

// fallbackFor returns the first fallback for a cause that has a response which the client can read.
func (x *exchange) fallbackFor(cause httpguard.Cause) *fallback {
	for i := range x.route.fallbacks {
		f := &x.route.fallbacks[i]
		if !f.Answers(cause) {
			continue
		}
		if f.LastGood > 0 {
			f = x.lastGoodFallback(f)
		}
		if f != nil && httpguard.Suits(x.r.Header, f.header) {
			return f
		}
	}
	return nil
}

// writeFallbackResponse responds in place of the exchange's problem, and returns the status.
func (x *exchange) writeFallbackResponse(f *fallback) int {
	w, p := x.w, x.problem
	status := cmp.Or(f.status, p.Status)
	if status < http.StatusBadRequest {
		p.RetryAfter = 0
	}
	p.SetHeaders(w.Header())
	maps.Copy(w.Header(), f.header)
	httpguard.SetQuota(w.Header(), x.call.Quotas)
	x.snapshot.cors.Allow(w.Header(), x.r)
	x.visit.SetCookie(w.Header())
	w.WriteHeader(status)
	_, _ = w.Write(f.body) // fails only if the client has gone
	return status
}
