package adminapi

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// A Role says what a caller may do. Each includes those before it.
type Role string

// The roles.
const (
	Viewer   Role = "viewer"   // reads, metrics included
	Support  Role = "support"  // also resets and overrides one key of a limit
	Operator Role = "operator" // does everything
)

// rank is -1 for a word that is no role.
func (r Role) rank() int { return slices.Index([]Role{Viewer, Support, Operator}, r) }

// Includes reports whether r may do all that other may.
func (r Role) Includes(other Role) bool { return r.rank() >= other.rank() }

// ParseRole reads a role in any case.
func ParseRole(text string) (Role, error) {
	role := Role(strings.ToLower(strings.TrimSpace(text)))
	if role.rank() < 0 {
		return "", fmt.Errorf("a role is %s, %s or %s", Viewer, Support, Operator)
	}
	return role, nil
}

// An Identity is who sent a request. It has no name if nothing vouches for one.
type Identity struct {
	Name string
	Role Role
}

// Author returns the name that the journal records, given the one that the request claims.
func (id Identity) Author(claimed string) string {
	if id.Name != "" {
		return id.Name
	}
	return claimed
}

type identityKey struct{}

// WithIdentity returns a context for a request that the [Gate] has admitted.
func WithIdentity(ctx context.Context, id Identity) context.Context {
	return context.WithValue(ctx, identityKey{}, id)
}

// IdentityOf returns what [WithIdentity] was given.
func IdentityOf(ctx context.Context) Identity {
	id, _ := ctx.Value(identityKey{}).(Identity)
	return id
}
