package fusebox

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/problem"
)

// A Priority says which calls a crowded bulkhead serves first and sheds last.
type Priority int

// The priorities. A call without one is Normal.
const (
	Low Priority = iota - 1
	Normal
	High
	Critical
)

type priorityKey struct{}

// WithPriority returns a context whose calls have priority p, at every guard that they pass.
func WithPriority(ctx context.Context, p Priority) context.Context {
	return context.WithValue(ctx, priorityKey{}, p.bounded())
}

// PriorityOf returns the priority of calls made with ctx.
func PriorityOf(ctx context.Context) Priority {
	p, _ := ctx.Value(priorityKey{}).(Priority)
	return p
}

func (p Priority) bounded() Priority { return min(max(p, Low), Critical) }

func priorityNames() []string { return []string{"low", "normal", "high", "critical"} }

// String spells the priority as the rules file does.
func (p Priority) String() string { return priorityNames()[p.bounded()-Low] }

// MarshalText implements [encoding.TextMarshaler].
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], in any letter case.
func (p *Priority) UnmarshalText(text []byte) error {
	names := priorityNames()
	i := slices.Index(names, strings.ToLower(strings.TrimSpace(string(text))))
	if i < 0 {
		suggestion := problem.Suggest(string(text), slices.Values(names))
		return fmt.Errorf("%q is not critical, high, normal or low%s", text, suggestion)
	}
	*p = Low + Priority(i)
	return nil
}
