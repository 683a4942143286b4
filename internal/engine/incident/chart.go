package incident

import "slices"

// maxPoints bounds a chart. A longer one doubles its step.
const maxPoints = 90

// A Chart counts calls in equal steps of time. Each step starts at a multiple
// of its length, so the charts of several instances can be added up.
type Chart struct {
	Start, Step int64
	Points      []Point
}

// A Point is the calls that ended in one step, and the most that were overdue at once.
type Point struct{ Succeeded, Failed, Rejected, Waiting uint32 }

func pointOf(c *Counts, waiting int64) Point {
	return Point{
		Succeeded: uint32(c[Succeeded] + c[Slow]),
		Failed:    uint32(c.Errors() + c[Abandoned]),
		Rejected:  uint32(c.Rejected()),
		Waiting:   uint32(waiting),
	}
}

func (p *Point) add(q Point) {
	p.Succeeded += q.Succeeded
	p.Failed += q.Failed
	p.Rejected += q.Rejected
	p.Waiting = max(p.Waiting, q.Waiting)
}

// at returns the point of an instant, and makes room for it.
func (c *Chart) at(t int64) *Point {
	if len(c.Points) == 0 {
		c.Step = max(c.Step, second)
		c.Start = t - t%c.Step
	}
	for max(t, c.end()-1)/c.Step-min(t, c.Start)/c.Step >= maxPoints {
		c.widen()
	}
	for t < c.Start {
		c.Start -= c.Step
		c.Points = slices.Insert(c.Points, 0, Point{})
	}
	for t >= c.end() {
		c.Points = append(c.Points, Point{})
	}
	return &c.Points[(t-c.Start)/c.Step]
}

func (c *Chart) end() int64 { return c.Start + int64(len(c.Points))*c.Step }

// widen doubles the step.
func (c *Chart) widen() {
	wide := Chart{Step: 2 * c.Step}
	for i, p := range c.Points {
		wide.at(c.Start + int64(i)*c.Step).add(p)
	}
	*c = wide
}

// Merge adds the chart of another instance.
func (c *Chart) Merge(other Chart) {
	if len(other.Points) == 0 || other.Step < second {
		return
	}
	c.at(other.Start)
	c.at(other.end() - 1)
	for c.Step < other.Step {
		c.widen()
	}
	for other.Step < c.Step {
		other.widen()
	}
	for i, q := range other.Points {
		p := c.at(other.Start + int64(i)*other.Step)
		q.Waiting += p.Waiting // they waited at the same time
		p.add(q)
	}
}
