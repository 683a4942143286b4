package room

import (
	"cmp"
	"math/rand/v2"
	"slices"
)

const (
	// precision bounds a group at this fraction of the visitors ahead of it, so the front of the line is exact.
	precision = 1.0 / 256
	// maxAdded is how many visitors are added before the line is compacted.
	maxAdded = 4096
)

// A line tells how many visitors are waiting ahead of any time of arrival, in memory that grows with the logarithm
// of their number: 4,000 groups for a million. A visitor counts until they are due back. Then they are added again,
// by whichever instance they reach, or have left. So the lines of all instances add up to the whole.
type line struct {
	groups []group // in order of arrival, and after those, the ones that were added since the last compact
	sorted int
}

// A group stands for visitors who are next to each other in the line. Its times are those of one of them.
type group struct {
	arrived, due int64
	size         float64
	through      float64 // the visitors in it and ahead of it
}

func (l *line) add(now, arrived, due int64) {
	l.groups = append(l.groups, group{arrived: arrived, due: due, size: 1})
	if len(l.groups)-l.sorted >= maxAdded {
		l.compact(now)
	}
}

// compact drops the groups that are due, sorts the rest, and joins neighbours.
func (l *line) compact(now int64) {
	all := slices.DeleteFunc(l.groups, func(g group) bool { return g.due <= now })
	slices.SortFunc(all, func(a, b group) int { return cmp.Compare(a.arrived, b.arrived) })
	l.groups = all[:0]
	var ahead float64
	for _, g := range all {
		if n := len(l.groups); n > 0 && l.groups[n-1].size+g.size <= ahead*precision {
			l.groups[n-1].absorb(g)
		} else {
			l.groups = append(l.groups, g)
		}
		ahead += g.size
		l.groups[len(l.groups)-1].through = ahead
	}
	l.sorted = len(l.groups)
}

// absorb picks the times of one member at random, so that on average as many leave the line as should.
func (g *group) absorb(other group) {
	g.size += other.size
	if rand.Float64()*g.size < other.size {
		g.arrived = other.arrived
		g.due = other.due
	}
}

// ahead returns about how many visitors arrived before a time.
func (l *line) ahead(arrived int64) float64 {
	byArrival := func(g group, t int64) int { return cmp.Compare(g.arrived, t) }
	n, _ := slices.BinarySearchFunc(l.groups[:l.sorted], arrived, byArrival)
	switch n {
	case l.sorted:
		return l.total()
	case 0:
		return 0
	}
	return l.groups[n-1].through
}

func (l *line) total() float64 {
	added := float64(len(l.groups) - l.sorted)
	if l.sorted == 0 {
		return added
	}
	return l.groups[l.sorted-1].through + added
}
