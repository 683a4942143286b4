package bulkhead

const (
	slowedFactor = 2   // a response's latency over the usual
	slowedInARow = 16  // such responses are more than the slow calls of a mix, which are half at most
	slowedAtMost = 128 // and so many are the new usual
	usualCalls   = 256 // in that average, so that it stays behind a queue that grows slowly
)

// A slowing is a run of responses that all took much longer than usual.
type slowing struct {
	usual     float64
	responses int

	inARow        int
	since         int64
	from, longest float64 // the usual and the longest latency before it
}

func (s *slowing) take(latency, mean, longest float64, now int64) {
	if s.inARow == slowedAtMost {
		s.inARow, s.usual = 0, mean
	}
	if s.inARow == 0 {
		s.since, s.from, s.longest = now, s.usual, longest
	}
	s.responses++
	s.usual += (latency - s.usual) / float64(min(s.responses, usualCalls))
	s.inARow++
	if s.from == 0 || latency < slowedFactor*s.from {
		s.inARow = 0
	}
}

func (s *slowing) isClear() bool { return s.inARow >= slowedInARow }
