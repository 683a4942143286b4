package decide

import (
	"context"
	_ "embed"
	"io"
	"net/http"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

//go:embed openapi.json
var openAPI string

// serveWorker serves /v1/, unless it returns a problem. Where the status says it all, a response has no body.
func (s *Server) serveWorker(w http.ResponseWriter, r *http.Request, snap *snapshot) *httpguard.Problem {
	var serve func(http.ResponseWriter, *http.Request, *snapshot) *httpguard.Problem
	switch r.URL.Path {
	case "/v1/check":
		serve = serveCheck
	case "/v1/acquire":
		serve = s.serveAcquire
	case "/v1/done":
		serve = s.serveDone
	case "/v1/openapi.json":
		writeJSON(w, openAPI)
		return nil
	default:
		return unknownPath()
	}
	switch {
	// Browsers send Origin with every POST, even from a page that DNS rebinding has given our own origin.
	case r.Header["Origin"] != nil || r.Header["Sec-Fetch-Site"] != nil:
		return problemf(http.StatusForbidden, "A web page may not ask for decisions: send no Origin or Sec-Fetch-Site header.")
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		return problemf(http.StatusMethodNotAllowed, "%s takes a POST with a JSON body.", r.URL.Path)
	}
	return serve(w, r, snap)
}

func writeJSON(w http.ResponseWriter, body string) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, body) // fails only if the worker has gone
}

func serveCheck(w http.ResponseWriter, r *http.Request, snap *snapshot) *httpguard.Problem {
	line := snap.beginLine(accesslog.ViaCheck, r.Header)
	guard, _, p := readCall(r, snap, line)
	if p != nil {
		return p
	}
	p = check(w, r, guard, line)
	line.end(p)
	return p
}

// check decides on a call whose outcome will never be known, and sets its quota headers.
func check(w http.ResponseWriter, r *http.Request, guard fusebox.Guard, line *logLine) *httpguard.Problem {
	quotas, err := guard.CheckQuotas(line.context(r.Context()), make([]fusebox.Decision, 0, httpguard.UsualQuotas))
	setQuota(w, r, quotas)
	if err != nil {
		return problemOf(err)
	}
	return nil
}

func (s *Server) serveAcquire(w http.ResponseWriter, r *http.Request, snap *snapshot) *httpguard.Problem {
	line := snap.beginLine(accesslog.ViaAcquire, r.Header)
	guard, priority, p := readCall(r, snap, line)
	if p != nil {
		return p
	}
	if !s.permits.reserve() {
		p = problemOf(fusebox.ErrFull)
		p.Detail, p.RetryAfter = "Too many permits are open. Return each one with /v1/done.", 1
		line.end(p)
		return p
	}
	// The call outlives this request, but leaves any queue if the worker hangs up meanwhile.
	ctx, cancel := context.WithCancel(fusebox.WithPriority(line.context(context.Background()), priority))
	stop := context.AfterFunc(r.Context(), cancel)
	permit, err := guard.Acquire(ctx)
	if waiting := stop(); !waiting && err == nil {
		err = context.Canceled
		permit.Done(err)
	}
	end := func(err error) {
		s.box.CountRequest(ctx, err, false)
		cancel()
	}
	if err != nil {
		end(err)
		s.permits.unreserve()
		setQuota(w, r, httpguard.QuotasOf(err, nil))
		p = problemOf(err)
		line.end(p)
		return p
	}
	setQuota(w, r, permit.AppendQuotas(make([]fusebox.Decision, 0, httpguard.UsualQuotas)))
	id := s.permits.add(&openPermit{
		permit: permit, settles: snap.settledLimits(guard.Name()), sources: guard.SettleFrom(),
		ended: func(err error) {
			end(err)
			line.end(nil) // only now is its real cost known
		},
	})
	writeJSON(w, `{"permit":"`+id+"\"}\n")
	return nil
}

func (s *Server) serveDone(_ http.ResponseWriter, r *http.Request, _ *snapshot) *httpguard.Problem {
	var body doneBody
	if p := readFields(r, body.read); p != nil {
		return p
	}
	if body.permit == "" {
		return problemf(http.StatusBadRequest, "The body needs permit, as /v1/acquire returned it.")
	}
	var outcome error
	switch body.outcome {
	case "success":
	case "failure":
		outcome = body.failure()
	case "neutral":
		outcome = fusebox.Neutral(body.failure())
	default:
		return problemf(http.StatusBadRequest, "The body needs outcome: success, failure or neutral.")
	}
	// A report that is refused leaves the permit open, so that it can be sent again.
	if open := s.permits.find(body.permit); open != nil {
		costs, p := body.costsOf(open.settles)
		if p != nil {
			return p
		}
		if s.permits.remove(body.permit) != nil {
			open.end(outcome, costs)
			return nil
		}
	}
	return problemf(http.StatusNotFound, "This permit is not open here: it was returned already, has expired, or belongs to another instance.")
}
