package httpwatch

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/drive"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// SettleFromHeader gives a permit the costs that a header or a trailer has. Of several values the last counts.
func SettleFromHeader(permit fusebox.Permit, sources []string, values func(name string) []string) {
	for _, source := range sources {
		name, ok := strings.CutPrefix(source, "header.")
		if !ok {
			continue
		}
		for _, value := range values(name) {
			if cost, ok := ParseCost(value); ok {
				permit.Settle(source, cost)
			}
		}
	}
}

// ReadableEncoding returns a request's header or, if a cost is to be read from the response's body, a copy
// that accepts no encoding but gzip. A client could otherwise hide its cost by asking for another.
func ReadableEncoding(h http.Header, sources []string) http.Header {
	if !ReadsBody(sources) || h["Accept-Encoding"] == nil {
		return h
	}
	accepted := "identity"
	for item := range strings.SplitSeq(strings.Join(h["Accept-Encoding"], ","), ",") {
		name, weight, _ := strings.Cut(strings.ToLower(strings.ReplaceAll(item, " ", "")), ";q=")
		if name == "gzip" && (weight == "" || strings.Trim(weight, "0.") != "") {
			accepted = "gzip"
		}
	}
	h = h.Clone()
	h.Set("Accept-Encoding", accepted)
	return h
}

func formOf(h http.Header) bodyForm {
	switch {
	case httpguard.IsEventStream(h):
		return eventStream
	case httpguard.IsJSONLines(h):
		return jsonLines
	}
	return oneValue
}

// CostIsFinal reports whether the rest of the body, if any, can tell nothing more of the cost.
func (w *ResponseWatch) CostIsFinal() bool {
	if w == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ended || w.costs == nil {
		return w.ended
	}
	w.costs.catchUp()
	return w.costs.whole
}

// settleFromBody gives the permit what the scanner found. An unfinished body may have only the count so far.
func (w *ResponseWatch) settleFromBody(finished bool) {
	if w.costs == nil {
		return
	}
	for source, tally := range w.costs.tallies {
		switch f := tally.figure(); {
		case !f.found:
		case finished && !f.partial:
			w.permit.Settle(source, f.cost)
		default:
			w.permit.SettleAtLeast(source, f.cost)
		}
	}
}

// settleUnfinished takes the cost from a body that did not reach its end, and returns the error to count.
func (w *ResponseWatch) settleUnfinished(err error) error {
	if w.costs == nil {
		return err
	}
	w.settleFromBody(w.costs.whole)
	ctx := w.permit.Context()
	switch {
	case !w.costs.whole:
		return cmp.Or(err, ctx.Err())
	case ctx.Err() != nil && !drive.TimedOut(ctx):
		return nil // the client left only once it had all
	}
	return err
}

// refundIfBarren has a stream that delivered nothing billed as the error that it is, whatever its header said.
// It returns the stream's outcome, which it is given.
func (w *ResponseWatch) refundIfBarren(outcome error) error {
	switch events := w.stream.events; {
	case errors.Is(outcome, ErrEmptyStream), errors.Is(outcome, ErrOnlyError):
		w.permit.SetStatus(http.StatusBadGateway)
	case events.badRequest && !events.content:
		w.permit.SetStatus(http.StatusBadRequest)
	}
	return outcome
}
