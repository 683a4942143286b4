package notify

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/rules"
)

// A board holds a fleet's notices as Redis does, but by the clock of a test in fake time.
type board struct {
	mu      sync.Mutex
	err     error
	notices map[string]heldNotice
}

type heldNotice struct {
	until time.Time
	end   string
}

// A member is one instance's side of the board. It shares a state folder with the others, which it calls Redis.
type member struct {
	store.Store
	store.IncidentKeeper
	host store.Host
}

func (*member) Kind() string { return "redis" }

func (m *member) Start(host store.Host) {
	m.host = host
	m.Store.Start(quietHost{host})
	host.Health(nil)
}

// A quietHost leaves it to the test to say whether the store works.
type quietHost struct{ store.Host }

func (quietHost) Health(error)       {}
func (quietHost) Interrupted(string) {}

type boardSeat struct {
	store.Fleet // a notifier needs only Hold
	*board
	leader bool
}

func (s boardSeat) Hold(_ context.Context, notices []store.Notice) (store.Held, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return store.Held{}, s.err
	}
	held := store.Held{Leader: s.leader}
	for _, n := range notices {
		if before, known := s.notices[n.ID]; !known {
			held.Begun = append(held.Begun, n.ID)
		} else if n.KeepEnd {
			n.End = before.end
		}
		s.notices[n.ID] = heldNotice{time.Now().Add(n.Lease), n.End}
	}
	for id, n := range s.notices {
		if time.Now().Before(n.until) {
			continue
		}
		delete(s.notices, id)
		if n.end != "" {
			held.Ended = append(held.Ended, n.end)
		}
	}
	return held, nil
}

func TestAFleetEndsEachOutageOnceWithItsCountsSummed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, c, shared := t.TempDir(), new(chat), &board{notices: map[string]heldNotice{}}
		log := slog.New(slog.DiscardHandler)
		var boxes []*fusebox.Box
		var members []*member
		for i := range 3 {
			n := must(New("https://chat.example/", JSON, log))
			n.webhook.client.Transport = c
			n.fleet = boardSeat{board: shared, leader: i == 0}
			folder := store.Open(must(diskstore.Open(dir)))
			keeper, _ := folder.(store.IncidentKeeper)
			m := &member{Store: folder, IncidentKeeper: keeper}
			opts := &fusebox.Options{Store: store.Seal(m), Logger: log, OnEvent: n.OnEvent}
			box := must(fusebox.New(must(rules.Parse([]byte("guards: {pay: {}}"))), opts))
			runUntilTheEnd(t, n, box, nil)
			boxes = append(boxes, box)
			members = append(members, m)
		}
		// The instance with the first bad call is not the first to know of the outage.
		call(boxes[2], "pay", errDown)
		call(boxes[2], "pay", nil)
		time.Sleep(time.Second)
		for range 4 {
			call(boxes[1], "pay", errDown)
			time.Sleep(time.Second)
		}
		for _, outcome := range []error{errDown, nil} {
			for range 30 {
				for _, box := range boxes {
					call(box, "pay", outcome)
				}
				time.Sleep(time.Second)
			}
		}
		want := []string{"bank is down", `Resolved: guard "pay" has recovered after 34s; 95 calls`}
		c.want(t, want...)
		if first, last := c.messages[0].Incident, c.messages[1].Incident; first != last {
			t.Errorf("incident %s began, and %s ended", first, last)
		}

		for _, err := range []error{errors.New("refused"), nil} {
			shared.mu.Lock()
			shared.err = err
			shared.mu.Unlock()
			for _, m := range members {
				m.host.Health(err)
			}
			time.Sleep(30 * time.Second)
		}
		c.want(t, append(want, "the redis store: down", "Resolved: the redis store")...)
	})
}
