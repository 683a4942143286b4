package registry

import (
	"iter"
	"weak"
)

// A Reachable is a set that does not keep its members alive. It finds what a pinned guard or
// a long call still uses after the rules have moved on, and forgets it once nothing does.
// The zero Reachable is empty. It is not safe for concurrent use.
type Reachable[T any] struct {
	members map[weak.Pointer[T]]struct{}
}

// Add makes p a member, if it is not one.
func (r *Reachable[T]) Add(p *T) {
	if r.members == nil {
		r.members = map[weak.Pointer[T]]struct{}{}
	}
	r.members[weak.Make(p)] = struct{}{}
}

// All lists the members in no order. They include any that are garbage and not yet collected.
func (r *Reachable[T]) All() iter.Seq[*T] {
	return func(yield func(*T) bool) {
		for member := range r.members {
			p := member.Value()
			if p == nil {
				delete(r.members, member)
			} else if !yield(p) {
				return
			}
		}
	}
}
