package admission

import (
	"cmp"
	"math"
	"slices"

	"github.com/fusebox/fusebox/internal/engine/limit"
)

// inLockOrder reports whether the requests are for different limits, in the order of their locks, which is by name.
func inLockOrder(requests []Request) bool {
	for i := 1; i < len(requests); i++ {
		if requests[i-1].Limit.Name >= requests[i].Limit.Name {
			return false
		}
	}
	return true
}

// merge returns one request for each counter, in lock order, and the index among those of each request given.
func merge(requests []Request) (merged []Request, indexOf []int) {
	type counter struct {
		state              *State
		key                limit.Key
		counted, preflight bool
	}
	order := make([]int, len(requests))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int {
		return cmp.Compare(requests[a].Limit.Name, requests[b].Limit.Name)
	})

	merged = make([]Request, 0, len(requests))
	indexOf = make([]int, len(requests))
	counters := map[counter]int{}
	for _, i := range order {
		q := requests[i]
		key, _ := q.resolve()
		c := counter{q.Limit.State, key, q.counted(), q.preflight}
		if at, seen := counters[c]; seen {
			merged[at].add(q)
		} else {
			counters[c] = len(merged)
			merged = append(merged, q)
		}
		indexOf[i] = counters[c]
	}
	return merged, indexOf
}

// add merges in another request for the same counter.
func (q *Request) add(other Request) {
	if other.perNanosecond() < q.perNanosecond() {
		q.Tier, q.Rate = other.Tier, other.Rate
	}
	q.MaxWait = min(q.MaxWait, other.MaxWait)
	switch {
	case other.Check:
		q.Check = q.Check || q.Cost == 0
	case q.Check:
		q.Cost, q.Check = other.Cost, other.Cost == 0
	case q.Cost < 0 || other.Cost < 0:
		q.Cost = -1
	default:
		q.Cost = min(q.Cost, MaxCount+1) + min(other.Cost, MaxCount+1)
	}
}

func (q *Request) perNanosecond() float64 {
	if _, spec := q.resolve(); spec != nil {
		return float64(spec.N) / float64(spec.Per)
	}
	return math.Inf(1)
}
