package decide

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/receipt"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// A logLine is a decision on its way to the access log. Without a log it is nil, and does nothing.
type logLine struct {
	to      *accesslog.Writer
	entry   accesslog.Entry
	receipt receipt.Receipt
}

func (s *snapshot) beginLine(via accesslog.Via, header http.Header) *logLine {
	if s.accessLog == nil {
		return nil
	}
	entry := accesslog.Entry{Time: time.Now(), Via: via, TraceID: accesslog.TraceID(header.Get("Traceparent"))}
	return &logLine{to: s.accessLog, entry: entry}
}

// context returns the context to decide in.
func (l *logLine) context(ctx context.Context) context.Context {
	if l == nil {
		return ctx
	}
	return receipt.With(ctx, &l.receipt)
}

// forwarded records the request that a gateway asks about.
func (l *logLine) forwarded(r *http.Request, snap *snapshot) {
	if l == nil {
		return
	}
	original := originalOf(r)
	l.entry.IP = clientOf(r, snap.Routes.Trusted)
	l.entry.Method = original.Method
	l.entry.Host = original.Host
	l.entry.Path, _, _ = strings.Cut(last(r.Header["X-Forwarded-Uri"]), "?")
}

func (l *logLine) routed(pattern string) {
	if l != nil {
		l.entry.Route = pattern
	}
}

// asks records the guard that decides, with its labels.
func (l *logLine) asks(guard fusebox.Guard, cost int) {
	if l == nil {
		return
	}
	e := &l.entry
	e.Asked = guard.Name()
	if cost != 1 {
		e.Cost = new(cost)
	}
	for _, name := range guard.Labels() {
		e.Labels = append(e.Labels, accesslog.Label{Name: name, Value: guard.Label(name)})
	}
}

// end writes the line. The problem is nil for an admission.
func (l *logLine) end(p *httpguard.Problem) {
	if l == nil {
		return
	}
	e := l.entry
	e.Duration = time.Since(e.Time)
	e.Facts = l.receipt.Facts()
	e.Status = http.StatusOK
	if p != nil {
		e.Status = p.Status
		e.Reason = cmp.Or(string(p.Reason), "invalid")
		e.Guard = p.Guard
		e.Rule = p.Rule
	}
	l.to.Log(e)
}

// endDescriptors writes a line for each descriptor that has a guard. They share the request's outcome.
func (l *logLine) endDescriptors(snap *snapshot, req *rlsv3.RateLimitRequest, guards []fusebox.Guard, err error) {
	if l == nil {
		return
	}
	var p *httpguard.Problem
	if err != nil {
		p = problemOf(err)
	}
	dryRuns := l.receipt.Facts().WouldReject
	for i, guard := range guards {
		if guard.Name() == "" {
			continue
		}
		line := logLine{to: l.to, entry: l.entry}
		line.asks(guard, costOf(req, req.GetDescriptors()[i]))
		for _, rule := range dryRuns {
			if slices.Contains(snap.rules.Guards[guard.Name()].Limits, rule.Limit) {
				line.receipt.WouldReject(rule)
			}
		}
		line.end(p)
	}
}
