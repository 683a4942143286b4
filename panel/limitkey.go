package panel

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

// showKey takes a POST, which keeps a secret key out of URLs and so out of logs.
func (p *panel) showKey(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	req, failure := readJSON[adminapi.LimitKey](w, r)
	if failure != nil {
		return failure
	}
	limit, failure := p.limitNamed(req.Name)
	if failure != nil {
		return failure
	}
	req.Key = p.asCounted(req.Name, req.Key)
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	d, err := p.box.Limiter(req.Name).Peek(ctx, req.Key)
	if err != nil {
		return changeError(err)
	}
	usage := adminapi.KeyUsage{
		Name: req.Name, Rate: d.Rate.String(), Tier: d.Tier, Scope: limit.Scope, Allowed: d.Allowed,
		Spent: d.Spent, RetryAfter: d.RetryAfter, Reset: d.Reset,
	}
	if limit.ShowKeys {
		usage.Key = req.Key
	} else {
		usage.Key = admission.Redact(limit.By, req.Key)
	}
	usage.TierUnknown = limit.TierBy != "" && d.Spent == 0 && d.Tier == "" && d.Rate == limit.Rate
	if !d.Rate.Unlimited {
		usage.Remaining = &d.Remaining
	}
	return sendJSON(w, r, usage)
}

func (p *panel) resetKey(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	req, failure := readJSON[adminapi.ResetKey](w, r)
	if failure != nil {
		return failure
	}
	req.Key = p.asCounted(req.Name, req.Key)
	change := fusebox.Override{Kind: fusebox.KindLimit, Name: req.Name, Key: req.Key, Author: req.Author}
	if failure := p.authorise(r, &change); failure != nil {
		return failure
	}
	if _, failure := p.limitNamed(req.Name); failure != nil {
		return failure
	}
	ctx, cancel := context.WithTimeout(admission.WithAuthor(r.Context(), change.Author, req.Reason), storeTimeout)
	defer cancel()
	if err := p.box.Limiter(req.Name).Reset(ctx, req.Key); err != nil {
		return changeError(err)
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

// asCounted spells a key of a limit by a body's field as requests have it: with plain letters for their look-alikes.
// The Box does the rest of that, but has only the standard library.
func (p *panel) asCounted(limit, key string) string {
	s := p.history.current().Status
	if l := health.LimitNamed(&s, limit); l != nil && strings.Contains(l.By, label.BodyPrefix) {
		return norm.NFKC.String(key)
	}
	return key
}

// limitNamed comes before [fusebox.Box.Limiter], which would list a mistyped name in the status for good.
func (p *panel) limitNamed(name string) (*fusebox.LimitStatus, *adminapi.Problem) {
	s := p.history.current().Status
	if l := health.LimitNamed(&s, name); l != nil && !l.NoRules {
		return l, nil
	}
	return nil, unknownName("limit", name, slices.Collect(maps.Keys(p.currentRules().rules.Limits)))
}

func unknownName(noun, name string, known []string) *adminapi.Problem {
	const longest = 200
	var faults problem.List
	slices.Sort(known)
	faults.AddUnknown(nil, noun, problem.Clip(name, longest), slices.Values(known))
	return badInput(faults)
}
