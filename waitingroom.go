package fusebox

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/engine/room"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
	"github.com/fusebox/fusebox/internal/units"
)

// A WaitingRoom admits whole visits, in the HTTP middleware and the proxy. While requests are being shed, by the
// guard's bulkhead or further down, new visitors wait and are admitted in order of arrival, as room appears.
// Those who are admitted go first, so that they finish. A signed cookie tells them apart. Other calls ignore it.
type WaitingRoom struct {
	// Idle is how long a visitor stays admitted without a request, 5m by default.
	Idle time.Duration `json:"idle,omitempty"`
	// Page names an HTML file to show in place of the built-in page. In it, {{estimate}} becomes
	// the wait that is left, in English, and {{seconds}} and {{minutes}} the same as numbers.
	Page string `json:"page,omitempty"`
	// SecretEnv names an environment variable that holds the key for signing cookies, for instances that share
	// no store. Without it, the key is made once and kept in the store, or else made anew by each process.
	SecretEnv string `json:"secret_env,omitempty"`
}

const defaultIdle = 5 * time.Minute

func (w WaitingRoom) withDefaults() WaitingRoom {
	w.Idle = cmp.Or(w.Idle, defaultIdle)
	return w
}

func (v *validator) waitingRoom(at problem.Path, w *WaitingRoom) {
	v.duration(at, "idle", &w.Idle)
	// What is no name may be the secret itself, and must not be repeated.
	if isName, _ := regexp.MatchString(`^([A-Za-z_]\w*)?$`, w.SecretEnv); !isName {
		v.Addf(at.To("secret_env"), "must be the name of an environment variable, such as ROOM_SECRET, with no $")
	}
}

// usable is [Rules.Validate], and also checks that this machine has the waiting rooms' pages and secrets.
func (r Rules) usable() error {
	if err := r.Validate(); err != nil {
		return err
	}
	var problems problem.List
	for _, name := range slices.Sorted(maps.Keys(r.Guards)) {
		rule := r.Guards[name].WaitingRoom
		if rule == nil {
			continue
		}
		at := problem.Path{"guards", name, "waiting_room"}
		if _, err := entrance.OpenPage(rule.Page); err != nil {
			problems.Addf(at.To("page"), "%v", err)
		}
		if _, err := entrance.SecretIn(rule.SecretEnv); err != nil && rule.SecretEnv != "" {
			problems.Addf(at.To("secret_env"), "%v", err)
		}
	}
	return problems.Err()
}

// WaitingRoomStatus describes a guard's [WaitingRoom]. Its figures are this instance's share, and add up over a fleet.
type WaitingRoomStatus struct {
	// State is [On] while new visitors are admitted in turn, and otherwise [Off]. Evidence says what turned it on.
	State    State     `json:"state"`
	Since    time.Time `json:"since,omitzero"`
	Evidence string    `json:"evidence,omitempty"`
	// Waiting is about how many visitors wait. One who has left counts until they were due to ask again.
	Waiting int64 `json:"waiting"`
	// PerSecond is how many visitors have lately been admitted in a second, while it is on.
	PerSecond float64 `json:"per_second"`
	// Estimate is how long a visitor who comes now would wait, and LastWait how long the last one admitted did.
	Estimate time.Duration `json:"estimate_ns"`
	LastWait time.Duration `json:"last_wait_ns"`
	// Queued counts the visitors who were told to wait, and Admitted those who got in after waiting.
	// WaitedSeconds is the sum of the latter's waits.
	Queued        int64   `json:"queued"`
	Admitted      int64   `json:"admitted"`
	WaitedSeconds float64 `json:"waited_seconds"`
}

// String is as in "120 visitors waiting, a newcomer for about 12s; 9.5 admitted a second". It is empty without a room.
func (s WaitingRoomStatus) String() string {
	if s.State != On {
		return string(s.State)
	}
	wait := units.FormatDuration(max(s.Estimate.Round(time.Second), time.Second))
	visitors := units.FormatCount(s.Waiting, "visitor")
	return fmt.Sprintf("%s waiting, a newcomer for about %s; %.1f admitted a second", visitors, wait, s.PerSecond)
}

// Entrance returns the guard's waiting room, or nil. It is for the middleware and the proxy.
func (g Guard) Entrance() *entrance.Entrance {
	if r := g.handle.rule(); r != nil {
		return r.entrance
	}
	return nil
}

// addWaitingRoom follows addBulkhead.
func (c *compiler) addWaitingRoom(r *compiledGuard) {
	rule, name, box := r.policy.WaitingRoom, r.ref.name, c.box
	config := room.Config{Idle: rule.Idle, OnChange: box.waitingRoomChanged(name)}
	if slots := r.bulkhead; slots != nil {
		config.Backlog = func(now int64) (running, waiting int) {
			s := slots.Snapshot(now)
			return s.InUse, s.Queued
		}
	}
	if r.latestRoom == nil {
		r.latestRoom = room.New()
	}
	r.latestRoom.Configure(config)
	r.entrance = &entrance.Entrance{
		Guard: name, Room: r.latestRoom, Now: box.clock.Now, Cookie: entrance.CookieOf(name),
	}
	r.entrance.OnWait = func(now int64) { // to an incident, that is a call which was shed
		r.meter.Bad(incident.Full, now, now)
		r.wakeMeter(box)
	}
	r.entrance.Page, _ = entrance.OpenPage(rule.Page) // if it has just gone, the built-in one is shown
	if secret, err := entrance.SecretIn(rule.SecretEnv); err == nil {
		keys := [][]byte{secret}
		r.entrance.Keys = func(int64) [][]byte { return keys }
		return
	}
	if box.states.signingKeys == nil {
		box.states.signingKeys = newSigningKeys(box.life, box.store.backend)
	}
	r.entrance.Keys = box.states.signingKeys.All
}

func (b *Box) waitingRoomChanged(guard string) func(on bool, evidence string) {
	return func(on bool, evidence string) {
		e := Event{Kind: KindWaitingRoom, Name: guard, From: On, To: Off, Cause: evidence}
		if on {
			e.From, e.To = Off, On
		}
		b.events.emit(e, true)
	}
}

func newSigningKeys(life context.Context, backend store.Store) *entrance.Keys {
	if keeper, ok := backend.(store.KeyKeeper); ok {
		return entrance.NewKeys(life, keeper.SigningKey)
	}
	return entrance.NewKeys(life, nil)
}

func (r *compiledGuard) waitingRoomStatus(m clock.Moment) WaitingRoomStatus {
	if r.entrance == nil {
		return WaitingRoomStatus{}
	}
	s := r.entrance.Room.Snapshot(m.Now)
	status := WaitingRoomStatus{
		State: Off, Evidence: s.Evidence, Waiting: s.Waiting, PerSecond: s.PerSecond,
		Estimate: s.Estimate, LastWait: s.LastWait, Queued: s.Queued, Admitted: s.Admitted, WaitedSeconds: s.Waited,
	}
	if s.InUse {
		status.State = On
		status.Since = m.ToWall(s.Since)
	}
	return status
}
