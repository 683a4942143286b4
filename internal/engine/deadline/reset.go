package deadline

import "time"

// Reset gives the context d from now, unless its time has run out already. If it is paused, d begins when it resumes.
func (c *Context) Reset(now int64, d time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended || c.due(now) {
		return
	}
	sooner := now+int64(d) < c.deadline
	c.deadline = now + int64(d)
	if c.pausedAt != 0 {
		c.pausedAt = now
	}
	s := c.started.Load()
	if s == nil {
		return
	}
	// A timer that fires too early sets itself again, so a stream's every message need not touch it.
	if sooner && s.timer != nil && s.timer.Stop() {
		s.timer = nil
	}
	c.schedule(s)
}
