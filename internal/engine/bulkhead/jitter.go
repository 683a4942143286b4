package bulkhead

import "time"

const (
	// clumpWithin is the share of a pause within which the responses that it held back arrive.
	clumpWithin = 0.125
	// minClump responses hardly ever come so soon after a silence by chance.
	minClump = 8
	// Pauses that follow each other closely add up to several times the longest.
	pausesInARow = 3
	// mostJitter bounds what is put down to pauses, and so how much later a real queue is tested.
	mostJitter = 50 * time.Millisecond
	// jitterLasts is how long a pause is remembered.
	jitterLasts = 10 * time.Second
)

// A jitter is the latency that pauses of a busy machine can cause, here or at the dependency. For calls of a
// millisecond or two, a run of pauses looks like a growing queue, and any test of it succeeds or fails by chance.
//
// A pause shows as a silence that ends in a clump of responses, some to calls sent late in it. No queue does that.
type jitter struct {
	lastEnd int64

	clumpAt int64
	silence float64 // before the clump, while its first call was in flight
	clump   int

	longest   float64
	longestAt int64
}

// take takes a response.
func (j *jitter) take(latency float64, now int64) {
	gap, intoClump := float64(now-j.lastEnd), float64(now-j.clumpAt)
	j.lastEnd = now
	if intoClump > clumpWithin*j.silence {
		j.clumpAt, j.silence, j.clump = now, min(gap, latency), 1
		return
	}
	j.clump++
	sentLate := intoClump < latency && 2*latency < j.silence
	switch {
	case !sentLate || j.clump < minClump:
	case j.silence > j.longest || !j.remembers(now):
		j.longest, j.longestAt = j.silence, now
	case 2*j.silence > j.longest:
		j.longestAt = now
	}
}

func (j *jitter) remembers(now int64) bool { return time.Duration(now-j.longestAt) < jitterLasts }

// explains reports whether pauses like the recent ones can account for a latency.
func (j *jitter) explains(latency float64, now int64) bool {
	return j.remembers(now) && latency < min(pausesInARow*j.longest, float64(mostJitter))
}
