package panel

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/units"
)

func (p *panel) override(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	req, failure := readJSON[adminapi.SetOverride](w, r)
	if failure != nil {
		return failure
	}
	req.Key = p.asCounted(req.Name, req.Key)
	override, faults := parseOverride(req, time.Now())
	if faults != nil {
		return badInput(faults)
	}
	if failure := p.authorise(r, &override); failure != nil {
		return failure
	}
	if failure := p.change(r, override, req.Replaces, func(ctx context.Context) (err error) {
		override, err = p.box.Override(ctx, p.withKeptReason(override))
		return err
	}); failure != nil {
		return failure
	}
	return sendJSON(w, r, override)
}

// withKeptReason gives an override that has no reason, and only moves the end of the one in force, that one's reason.
func (p *panel) withKeptReason(o fusebox.Override) fusebox.Override {
	if o.Kind == fusebox.KindFault {
		o.Share = cmp.Or(o.Share, 1)
	}
	old, found := p.box.FindOverride(o)
	if found && strings.TrimSpace(o.Reason) == "" && health.Effect(old) == health.Effect(o) {
		o.Reason = old.Reason
	}
	return o
}

func (p *panel) undo(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	req, failure := readJSON[adminapi.UndoOverride](w, r)
	if failure != nil {
		return failure
	}
	req.Key = p.asCounted(req.Name, req.Key)
	undo := fusebox.Override{Kind: keyword(req.Kind), Name: req.Name, Key: req.Key, Author: req.Author, Reason: req.Reason, Local: req.Local}
	if failure := p.authorise(r, &undo); failure != nil {
		return failure
	}
	if failure := p.change(r, undo, req.Replaces, func(ctx context.Context) error { return p.box.Undo(ctx, undo) }); failure != nil {
		return failure
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (p *panel) overrides(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	query := r.URL.Query()
	report, words := p.watcher.With(r.Context(), p.history.current()), wordsOf(query.Get("q"))
	own := &report.Instances[0].Status
	subject := fusebox.Override{Kind: keyword(fusebox.Kind(query.Get("kind"))), Name: query.Get("name"), Key: query.Get("key")}
	switch {
	case len(own.UnlistedOverrides) == 0 || query.Get("newest") == "true":
	case subject.Name == "":
		own.KeyOverrides = p.box.KeyOverrides()
	default:
		own.KeyOverrides = nil
		if o, ok := p.box.FindOverride(subject); ok && o.Key != "" {
			own.KeyOverrides = []fusebox.Override{o}
		}
	}
	found := slices.DeleteFunc(report.Overrides(), func(o fusebox.Override) bool {
		if subject.Name != "" && !adminapi.SameSubject(o, subject) {
			return true
		}
		return !words.occurIn(o.Key, string(o.Kind), o.Name, health.Effect(o), o.Author, o.Reason, o.Instance)
	})
	return sendJSON(w, r, adminapi.Overrides{Overrides: list(found), StoreError: report.FleetError})
}

// change sets or ends an override by calling apply, unless that would replace one that the caller has not seen.
func (p *panel) change(r *http.Request, subject fusebox.Override, replaces string, apply func(context.Context) error) *adminapi.Problem {
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	p.changing.Lock()
	defer p.changing.Unlock()
	defer p.history.outdate()
	if replaces != "" {
		seen, err := time.Parse(time.RFC3339, replaces)
		if err != nil && keyword(replaces) != adminapi.NoOverride {
			return adminapi.Problemf(adminapi.BadInput, "replaces: write the since of the override that is meant, or %q", adminapi.NoOverride)
		}
		check := func() error { return p.checkNoneNewer(subject, seen) }
		if err := check(); err != nil {
			return changeError(err)
		}
		ctx = store.WithPrecondition(ctx, check) // another process may have stored one that this has not read yet
	}
	if err := apply(ctx); err != nil {
		return changeError(err)
	}
	return nil
}

func (p *panel) checkNoneNewer(subject fusebox.Override, seen time.Time) error {
	o, ok := p.box.FindOverride(subject)
	if !ok || !o.Since.After(seen) {
		return nil
	}
	failure := adminapi.Problemf(adminapi.Conflict, "another override is in force, set at %s%s",
		o.Since.Format(time.RFC3339), health.Signature(o))
	failure.Override = &o
	return failure
}

// parseOverride reads what a person typed. The Box validates the rest.
func parseOverride(req adminapi.SetOverride, now time.Time) (fusebox.Override, problem.List) {
	override := fusebox.Override{
		Kind: keyword(req.Kind), Name: req.Name, State: keyword(req.State),
		Author: req.Author, Reason: req.Reason, Local: req.Local, Key: req.Key, Until: req.Until,
	}
	var faults problem.List
	if req.Rate != "" {
		if err := override.Rate.UnmarshalText([]byte(req.Rate)); err != nil {
			faults.Addf(problem.Path{"rate"}, "%v", err)
		}
	}
	if req.For != "" {
		d, err := units.ParseDuration(req.For)
		if err != nil {
			faults.Addf(problem.Path{"for"}, "%v", err)
		} else if d == 0 {
			faults.Addf(problem.Path{"for"}, "an override must last some time, such as 30m; it cannot last for ever")
		}
		if override.Until = now.Add(d); !req.Until.IsZero() {
			faults.Addf(problem.Path{"until"}, "give for or until, not both")
		}
	}
	if req.Share != "" {
		share, err := units.ParseRatio(req.Share)
		if override.Share = fusebox.Ratio(share); err != nil {
			faults.Addf(problem.Path{"share"}, "%v", err)
		} else if share == 0 {
			faults.Addf(problem.Path{"share"}, "a drill needs a share above 0%%")
		}
	}
	if req.Delay != "" {
		var err error
		if override.Delay, err = units.ParseDuration(req.Delay); err != nil {
			faults.Addf(problem.Path{"delay"}, "%v", err)
		} else if override.Delay == 0 {
			faults.Addf(problem.Path{"delay"}, "a delay must be above zero; leave it out to fail attempts")
		}
	}
	return override, faults
}

func keyword[T ~string](word T) T { return T(strings.ToLower(strings.TrimSpace(string(word)))) }

func changeError(err error) *adminapi.Problem {
	if faults, ok := errors.AsType[problem.List](err); ok {
		return badInput(faults)
	} else if conflict, ok := errors.AsType[*adminapi.Problem](err); ok {
		return conflict
	}
	failure := adminapi.Problemf(adminapi.StoreUnavailable, "%v", err)
	failure.Unconfirmed = errors.Is(err, fusebox.ErrUnconfirmed)
	return failure
}
