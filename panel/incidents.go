package panel

import (
	"context"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/units"
)

func (p *panel) incidents(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	n, failure := count(r, "n", adminapi.MaxRows, 1, adminapi.MaxRows)
	if failure != nil {
		return failure
	}
	query, now := r.URL.Query(), time.Now()
	id, name := strings.ToLower(strings.TrimSpace(query.Get("id"))), query.Get("name")
	var since time.Time
	if text := query.Get("since"); text != "" {
		ago, err := units.ParseDuration(text)
		if err != nil {
			return adminapi.Problemf(adminapi.BadInput, "since: %v", err)
		}
		since = now.Add(-ago)
	}

	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	all, err := p.box.Incidents(ctx)
	all = slices.DeleteFunc(all, func(in fusebox.Incident) bool {
		tooOld := !in.End.IsZero() && in.End.Before(since)
		return tooOld || id != "" && !in.HasID(id) || name != "" && !concerns(&in, name)
	})
	switch {
	case id == "" || len(all) > 0:
	case err != nil:
		return adminapi.Problemf(adminapi.StoreUnavailable, "the stored incidents cannot be read: %v", err)
	default:
		return adminapi.Problemf(adminapi.UnknownName, "there is no incident %q in the last 30 days", id)
	}
	found := adminapi.Incidents{Time: now, Total: len(all), Incidents: all[:min(n, len(all))]}
	if err != nil {
		found.StoreError = err.Error()
	}
	for i := 0; id == "" && i < len(found.Incidents); i++ {
		in := &found.Incidents[i]
		if in.State == fusebox.Recovering {
			in.Cause = in.Worst().Cause // the list has no states in which to find what went wrong
		}
		in.States = nil
		in.Keys = nil
		in.Actions = nil
		in.Chart = fusebox.IncidentChart{}
	}
	return sendJSON(w, r, found)
}

// concerns reports whether an incident is about the named rule, or has affected it.
func concerns(in *fusebox.Incident, name string) bool {
	named := func(e fusebox.IncidentEffect) bool { return e.Name == name }
	return in.Name == name || slices.ContainsFunc(in.Effects, named)
}
