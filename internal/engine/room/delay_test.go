package room

import (
	"testing"
	"time"
)

// respond gives a delay so many responses a second, each with the same latency.
func (d *delay) respond(perSecond int, latency, lasting time.Duration, inUse bool) {
	for range lasting / time.Second {
		for range perSecond {
			d.begin()
			d.end(latency, true)
		}
		d.measure(time.Second, inUse)
	}
}

func TestAQueueThatTheRoomKeepsNeverBecomesTheUsualButASlowerSiteDoes(t *testing.T) {
	var d delay
	d.respond(30, 200*time.Millisecond, time.Minute, false)
	d.respond(100, 900*time.Millisecond, time.Hour, true)
	if d.usual > 0.25 {
		t.Errorf("after an hour with a queue, the usual latency is %.2f s", d.usual)
	}
	d.respond(20, 3*time.Second, 3*time.Minute, true)
	if d.usual < 1.5 {
		t.Errorf("after 3 minutes of 3 s and few responses, the usual latency is %.2f s", d.usual)
	}
}
