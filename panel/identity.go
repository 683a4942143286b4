package panel

import (
	"maps"
	"net/http"
	"slices"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/engine/admission"
)

// A Role says what a caller may do.
type Role string

// The roles. Each includes those before it.
const (
	// Viewer reads.
	Viewer = Role(adminapi.Viewer)
	// Support also resets and overrides one key of a limit: never a range, or the counter of calls without a key.
	Support = Role(adminapi.Support)
	// Operator does everything.
	Operator = Role(adminapi.Operator)
)

// An Identity is who sent a request.
type Identity struct {
	// Name is what the journal records as the author of their changes, whatever the request says.
	Name string
	Role Role
}

func gateOf(opts *Options) adminapi.Gate {
	gate := adminapi.Gate{Token: opts.Token, Authorized: opts.Authorized, Hosts: slices.Clone(opts.Hosts)}
	if identify := opts.Identify; identify != nil {
		gate.Identify = func(r *http.Request) (adminapi.Identity, bool) {
			id, ok := identify(r)
			return adminapi.Identity{Name: id.Name, Role: adminapi.Role(id.Role)}, ok
		}
	}
	return gate
}

func (p *panel) access(w http.ResponseWriter, r *http.Request) *adminapi.Problem {
	id := adminapi.IdentityOf(r.Context())
	return sendJSON(w, r, adminapi.Access{Writable: id.Role.Includes(adminapi.Support), Name: id.Name, Role: id.Role})
}

// authorise checks that the caller's role covers a change, and sets its author.
func (p *panel) authorise(r *http.Request, change *fusebox.Override) *adminapi.Problem {
	id := adminapi.IdentityOf(r.Context())
	change.Author = id.Author(change.Author)
	if id.Role == adminapi.Operator {
		return nil
	}
	if change.Kind == fusebox.KindLimit {
		limit, known := p.box.Rules().Limits[change.Name]
		if !known {
			return unknownName("limit", change.Name, slices.Collect(maps.Keys(p.currentRules().rules.Limits)))
		}
		if admission.IsOneKey(limit.By, change.Key) {
			return nil
		}
	}
	return adminapi.Problemf(adminapi.WrongRole,
		"the role %s may change only one key of a limit, and not a range or the calls without a key: ask an operator", id.Role)
}
