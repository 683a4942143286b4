package panel

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/problem"
)

// storeTimeout bounds a request's wait for the store.
const storeTimeout = 4 * time.Second

// A route's handler either writes the response or returns a problem.
type route struct {
	method, path string
	handle       func(http.ResponseWriter, *http.Request) *adminapi.Problem
}

func (p *panel) routes() []route {
	return []route{
		{http.MethodGet, adminapi.StatusPath, p.status},
		{http.MethodGet, adminapi.HealthPath, p.health},
		{http.MethodGet, adminapi.ListPath, p.list},
		{http.MethodGet, adminapi.FleetPath, p.fleet},
		{http.MethodGet, adminapi.JournalPath, p.journal},
		{http.MethodGet, adminapi.IncidentsPath, p.incidents},
		{http.MethodGet, adminapi.RulesPath, p.rules},
		{http.MethodGet, adminapi.RatesPath, p.rates},
		{http.MethodGet, adminapi.HistoryPath, p.recentHistory},
		{http.MethodGet, adminapi.AccessPath, p.access},
		{http.MethodGet, adminapi.OpenAPIPath, serveOpenAPI},
		{http.MethodPost, adminapi.OverridePath, p.override},
		{http.MethodPost, adminapi.UndoPath, p.undo},
		{http.MethodGet, adminapi.OverridesPath, p.overrides},
		{http.MethodPost, adminapi.KeyPath, p.showKey},
		{http.MethodPost, adminapi.ResetPath, p.resetKey},
		{http.MethodGet, adminapi.UsagePath, p.usage},
	}
}

func (p *panel) serveRoute(w http.ResponseWriter, r *http.Request, rt route) *adminapi.Problem {
	if failure := checkMethod(w, r, rt.method); failure != nil {
		return failure
	}
	needed := adminapi.Support // the handlers of changes check the rest, in authorise
	if rt.method == http.MethodGet || rt.path == adminapi.KeyPath {
		needed = adminapi.Viewer
	}
	id, failure := p.gate.Admit(r, needed)
	if failure != nil {
		return failure
	}
	return rt.handle(w, r.WithContext(adminapi.WithIdentity(r.Context(), id)))
}

func serveOpenAPI(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	return serveFile(w, r, "openapi.json")
}

func (p *panel) status(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	return sendStatus(w, r, withLists(p.box.Status()))
}

func (p *panel) fleet(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	instances, err := p.box.Fleet(ctx)
	if err != nil {
		return adminapi.Problemf(adminapi.StoreUnavailable, "the other instances cannot be seen: %v", err)
	}
	for i, s := range instances {
		instances[i] = withLists(s)
	}
	return sendJSON(w, r, adminapi.Fleet{Instances: list(instances)})
}

func (p *panel) journal(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	n, badN := count(r, "n", adminapi.DefaultEvents, 1, adminapi.MaxEvents)
	about, badKind := ruleKind(r, "about")
	if failure := cmp.Or(badN, badKind); failure != nil {
		return failure
	}
	ctx, cancel := context.WithTimeout(r.Context(), storeTimeout)
	defer cancel()
	q := journalQuery{r.URL.Query().Get("name"), about, wordsOf(r.URL.Query().Get("q"))}
	events, err := q.search(ctx, p.box, n)
	// A rule that has been removed still has events, so only a name without any can be unknown.
	if q.name != "" && len(q.words) == 0 && len(events) == 0 {
		if s := p.history.current().Status; !health.HasRule(&s, q.name) {
			return unknownName("guard, limit or switch", q.name, p.currentRules().names())
		}
	}
	journal := adminapi.Journal{Events: list(events)}
	if err != nil {
		journal.StoreError = err.Error()
	}
	return sendJSON(w, r, journal)
}

func (p *panel) rates(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	return sendJSON(w, r, p.history.rates())
}

func (p *panel) recentHistory(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	seconds, failure := count(r, "seconds", historyLength, 1, historyLength)
	if failure != nil {
		return failure
	}
	query := r.URL.Query()
	return sendJSON(w, r, p.history.recent(query["guard"], query["limit"], seconds))
}

// count reads a query parameter from least to most.
func count(r *http.Request, name string, fallback, least, most int) (int, *adminapi.Problem) {
	text := r.URL.Query().Get(name)
	if text == "" {
		return fallback, nil
	}
	n, err := strconv.Atoi(text)
	if err != nil || n < least || n > most {
		return 0, adminapi.Problemf(adminapi.BadInput, "%s: %q is not a number from %d to %d", name, text, least, most)
	}
	return n, nil
}

func badInput(faults problem.List) *adminapi.Problem {
	code := adminapi.BadInput
	if slices.ContainsFunc(faults, func(p problem.Problem) bool { return p.Unknown }) {
		code = adminapi.UnknownName
	}
	return adminapi.Problemf(code, "%v", faults)
}

// withLists makes empty lists encode as [] rather than null.
func withLists(s fusebox.Status) fusebox.Status {
	s.Guards, s.Limits, s.Switches, s.Overrides = list(s.Guards), list(s.Limits), list(s.Switches), list(s.Overrides)
	return s
}

func list[T any](items []T) []T {
	if items == nil {
		return []T{}
	}
	return items
}
