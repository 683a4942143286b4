package overrides

import (
	"container/heap"
	"time"
)

// A schedule is a heap of subjects, by when time alone next changes each.
type schedule[S comparable, V Value[V]] []*state[S, V]

func (h schedule[S, V]) Len() int           { return len(h) }
func (h schedule[S, V]) Less(i, j int) bool { return h[i].due.Before(h[j].due) }

func (h schedule[S, V]) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i, j
}

func (h *schedule[S, V]) Push(x any) {
	s, _ := x.(*state[S, V])
	s.place = len(*h)
	*h = append(*h, s)
}

func (h *schedule[S, V]) Pop() any {
	last := len(*h) - 1
	s := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	return s
}

// plan moves a subject to a new time, or with the zero time takes it out.
func (h *schedule[S, V]) plan(s *state[S, V], due time.Time) {
	if !s.due.IsZero() {
		heap.Remove(h, s.place)
	}
	s.due = due
	if !due.IsZero() {
		heap.Push(h, s)
	}
}

// next is zero if nothing is planned.
func (h schedule[S, V]) next() time.Time {
	if len(h) == 0 {
		return time.Time{}
	}
	return h[0].due
}
