package notify

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/health"
	"github.com/fusebox/fusebox/internal/store"
)

const (
	// settleFor lets an incident's first second pass, whose calls are partly from before it, to know its severity.
	settleFor = 2 * time.Second
	// An incident that turns critical later than this after its first message gets another.
	escalateAfter = time.Minute
	// Trouble has ended once no instance has had it for quietFor.
	quietFor = 5 * time.Second
	// maxTroubles are followed at once, the worst first.
	maxTroubles = 200
	// readWait bounds the reading of the record.
	readWait = 2 * time.Second
)

// A trouble is what has been said about an incident, or about a state that is none, such as a switch being off.
type trouble struct {
	message                    // as last seen, but with its first state
	incident *fusebox.Incident // as last seen
	seen     bool              // in this round
	// silent is set for a switch that an incident has turned off, which is part of that.
	silent bool
	// early is set in a switch's first round, when the record may not yet have it as an incident's effect.
	early bool
	// shared is set if it began while Redis worked, so that its end comes from there.
	shared bool
	// unheld is set while Redis has not been told of its latest sighting.
	unheld    bool
	known     bool // its beginning has been dealt with
	inherited bool // an earlier process has announced it
	announced bool // by this instance
	knownAt   time.Time
}

// incidentID is the same on every instance.
func incidentID(m *message) string { return fmt.Sprintf("incident %s %q %q", m.Kind, m.Name, m.Key) }

// judge notes the trouble that there is now. It returns a message for each incident that has turned critical.
func (n *Notifier) judge(last bool) (escalations []message) {
	s := n.box.Status()
	for _, t := range n.troubles {
		t.seen = false
	}
	for _, severity := range []fusebox.Severity{fusebox.SeverityCritical, fusebox.SeverityWarning} {
		for i := range s.Incidents {
			in := &s.Incidents[i]
			settled := last || in.Kind == fusebox.IncidentOfStore || s.Time.Sub(in.Start) >= settleFor
			if in.Severity == severity && settled {
				escalations = append(escalations, n.noteIncident(in, &s)...)
			}
		}
	}
	for _, c := range health.JudgeRest(&s) {
		n.noteState(c, &s)
	}
	n.judged = true
	return escalations
}

func (n *Notifier) noteIncident(in *fusebox.Incident, s *fusebox.Status) (escalation []message) {
	c, worst := health.OfIncident(in), in.Worst()
	c.State = string(worst.State) // it may have gone quiet before it could be announced
	c.Cause = worst.Cause
	m := troubleMessage(c, in.Severity, s)
	id := incidentID(&m)
	t := n.troubles[id]
	switch {
	case t == nil && len(n.troubles) >= maxTroubles:
		return nil
	case t == nil:
		t = &trouble{inherited: !n.judged && in.Start.Before(n.created), knownAt: s.Time}
		n.troubles[id] = t
	case t.incident != nil && t.incident.ID != in.ID && !t.shared:
		return nil // the end of the one before comes first
	default:
		worsened := t.Severity != in.Severity && in.Severity == fusebox.SeverityCritical
		if worsened && s.Time.Sub(t.knownAt) > escalateAfter && t.announced {
			escalation = []message{m}
		}
		m.To = t.To
	}
	t.message = m
	t.incident = new(*in)
	t.seen = true
	t.unheld = true
	return escalation
}

// noteState follows a condition that is no incident. An override is announced by its event.
func (n *Notifier) noteState(c health.Condition, s *fusebox.Status) {
	if !c.Level.Trouble() || c.Kind == health.KindWebhook { // it cannot be told of its own failure
		return
	}
	severity := fusebox.SeverityWarning
	if c.Kind == health.KindSwitch {
		severity = fusebox.SeverityInfo // its rules have planned this
	}
	m, t := troubleMessage(c, severity, s), n.troubles[c.ID()]
	m.Incident = ""
	switch {
	case t != nil:
		m.Since = t.Since
		t.silent = t.silent || t.early && c.Incident != ""
		t.early = false
	case len(n.troubles) < maxTroubles:
		t = &trouble{silent: c.Incident != "", early: c.Kind == health.KindSwitch}
		n.troubles[c.ID()] = t
	default:
		return
	}
	t.message = m
	t.seen = true
	t.unheld = !t.silent && !t.early
}

// ofRedis reports whether Redis itself is the trouble. The instance that led before it failed speaks for all.
func (t *trouble) ofRedis() bool { return t.Kind == fusebox.KindStore && t.Name == "redis" }

func (t *trouble) end() message {
	if t.incident != nil {
		return t.endOf(t.incident)
	}
	return t.resolution()
}

// notices are for Redis, which hands each one's end to one instance when no instance has it any more.
func (n *Notifier) notices() (notices []store.Notice) {
	for id, t := range n.troubles {
		if t.unheld && (t.shared || !t.known) && !t.ofRedis() {
			end, _ := json.Marshal(t.end()) // it holds nothing that JSON cannot
			// Each instance has its own ID for an incident. The end must have the one that was announced.
			keepEnd := t.incident != nil && !t.announced
			notices = append(notices, store.Notice{ID: id, Lease: quietFor, End: string(end), KeepEnd: keepEnd})
		}
	}
	return notices
}

// changes returns the messages for the trouble that has begun and ended, given what Redis said if shared is set.
func (n *Notifier) changes(held store.Held, shared bool) (begun, ended []message) {
	for _, id := range slices.Sorted(maps.Keys(n.troubles)) {
		t := n.troubles[id]
		if !t.known && !t.silent && !t.early {
			t.known = true
			t.shared = shared && !t.ofRedis()
			t.announced = slices.Contains(held.Begun, id) || !shared && (!t.ofRedis() || !n.follower)
			if t.announced && !t.inherited {
				begun = append(begun, t.message)
			}
		}
		t.unheld = t.shared && t.unheld && !shared
		over := !t.seen && (t.incident != nil || time.Since(t.Time) >= quietFor)
		if !over || t.unheld {
			continue
		}
		delete(n.troubles, id)
		if t.announced && !t.shared {
			ended = append(ended, t.end())
		}
	}
	for _, end := range held.Ended {
		var m message
		if json.Unmarshal([]byte(end), &m) == nil {
			ended = append(ended, m)
		}
	}
	return begun, ended
}

// fromRecord gives the ends of incidents the duration and the count of the whole record, which spans restarts and
// instances. It holds back one that the record shows as open, as when the only instance that sees it is restarting.
func (n *Notifier) fromRecord(ctx context.Context, ended []message) (final []message) {
	var all []fusebox.Incident
	if slices.ContainsFunc(ended, func(m message) bool { return m.Incident != "" }) {
		ctx, cancel := context.WithTimeout(ctx, readWait)
		defer cancel()
		all, _ = n.box.Incidents(ctx) // with an error, it still has what this instance saw
	}
	for _, m := range ended {
		i := slices.IndexFunc(all, func(in fusebox.Incident) bool { return in.HasID(m.Incident) })
		switch {
		case i < 0:
			final = append(final, m)
		case all[i].End.IsZero() && n.fleet != nil && m.Kind != fusebox.KindStore:
			again := trouble{message: m, incident: &all[i], known: true, shared: true, unheld: true}
			n.troubles[incidentID(&m)] = &again
		default:
			final = append(final, m.endOf(&all[i]))
		}
	}
	return final
}
