package recorder

import (
	"cmp"
	"slices"
	"time"

	"github.com/fusebox/fusebox/internal/engine/clock"
	"github.com/fusebox/fusebox/internal/engine/incident"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/units"
	"github.com/fusebox/fusebox/internal/words"
)

// A trouble is how an open incident stands at one moment. It is zero if nothing is wrong just now.
type trouble struct {
	state    State
	severity Severity
	cause    string
	sample   string
	held     bool // by an operator
}

const (
	// lately is how long after its last call a subject is still described by it.
	// It spans the calls of one that has few.
	lately = time.Minute
	// Fewer bad calls than fewCalls are worth a record, but not a message.
	fewCalls = 3
)

func (w *watch) trouble(m clock.Moment) trouble {
	var t trouble
	if w.describe != nil {
		t = w.describe(w, m)
	}
	idle := w.IdleFor() > int64(lately) && w.Latest.OutSince == 0
	switch {
	case t.state != "" && !idle:
		return t
	case w.Uncalled:
		return trouble{state: Recovering, cause: "it works again"}
	case w.Record.WellSince():
		return trouble{state: Recovering, cause: "its latest calls went well"}
	case w.SucceededSince(m.Now - int64(lookEvery)):
		return trouble{state: Recovering, cause: "most of its latest calls went well"}
	case w.Record.Resumed && w.Record.Counts.Total() == 0:
		return trouble{state: NoCalls, cause: "no call has ended since this instance started"}
	}
	return trouble{state: NoCalls, cause: "no call has ended since the last bad one"}
}

func (w *watch) describeStore(clock.Moment) trouble {
	if w.Latest.OutSince == 0 {
		return trouble{}
	}
	return trouble{state: Down, severity: Critical, cause: "the " + w.Name + " store fails", sample: w.storeError}
}

func (r *Recorder) describeLimit(w *watch, m clock.Moment) trouble {
	if !w.Signs().Limited {
		return trouble{}
	}
	recent := w.Recent()
	cause := "it rejected " + words.OfTheLast(recent[incident.Limited], recent.Total())
	s := w.limit.Status(m.Now, r.box.FormatRate)
	why := words.Rejected(w.limit.By, s.RecentKey, s.Recent.Count, s.Recent.Refused, s.Recent.Cause)
	return trouble{state: Rejecting, severity: Warning, cause: words.Clauses(cause, why)}
}

func (w *watch) describeReplica(clock.Moment) trouble {
	t := w.openBreaker()
	if t.state == "" {
		t = w.badCalls(w.at.Breaker.Snapshot(w.Latest.At).Last.At)
	}
	if t.severity == Critical {
		t.severity = Warning // the other replicas serve
	}
	if err := w.at.LastError.Load(); err != nil {
		t.sample = problem.Sample(*err)
	}
	return t
}

func (w *watch) describeGuard(m clock.Moment) trouble {
	g := w.guard
	t := w.openBreaker()
	if t.state == "" {
		t = worstOf(w.badCalls(w.breaker.ClosedAt), w.shedding(m), w.partlyOpen(), w.limited(m))
	}
	if at, err := g.LastFailure(); at >= w.Record.Start {
		t.sample = problem.Sample(err)
	}
	traits := g.Traits()
	// The calls of a drill's last moments end after it.
	drill := w.Record.Start <= traits.DrillUntil && w.Record.End-int64(lookEvery) <= traits.DrillUntil
	if drill && t.state != "" {
		t.cause = words.Clauses("during a drill", t.cause)
	}
	expected := t.state == Failing && traits.ExpectsFailures
	if t.severity == Critical && (drill || expected) {
		t.severity = Warning
	}
	return t
}

// worstOf takes the state of the first trouble that there is, the worst severity, and every cause.
func worstOf(all ...trouble) (t trouble) {
	for _, each := range all {
		if each.state != "" {
			t.state = cmp.Or(t.state, each.state)
			t.severity = t.severity.Worse(each.severity)
			t.cause = words.Clauses(t.cause, each.cause)
		}
	}
	return t
}

func (w *watch) openBreaker() trouble {
	b := &w.breaker
	if b.OpenSince == 0 {
		return trouble{}
	}
	t := trouble{state: Open, severity: Critical, cause: b.Cause, sample: b.Error, held: b.Overridden}
	if b.FailedTrials > 0 {
		t.cause = words.Clauses(t.cause, words.Count(int64(b.FailedTrials), "trial")+" failed since")
	}
	if b.Overridden {
		t.severity = Warning
	}
	return t
}

// badCalls judges the calls that ran. Failures from before a breaker closed again are over.
func (w *watch) badCalls(closedAt int64) trouble {
	signs, recent, hang := w.Signs(), w.Recent(), w.Latest.Hang
	gaveUp := max(hang.Cancelled, recent[incident.Abandoned])
	stuck := words.Clauses(
		words.When(hang.Waiting > 0 && !hang.Partial, words.Count(hang.Waiting, "call")+" in flight"),
		words.When(hang.Partial, "at least "+words.Count(hang.Waiting, "call")+" in flight for over 5s"),
		words.When(gaveUp > 0, "callers gave up on "+words.Count(gaveUp, "call")))
	ran := recent[incident.Succeeded] + recent[incident.Slow] + recent.Errors()
	severity := Warning
	if w.Record.MostlyBad() || recent.Errors() >= fewCalls && 2*recent.Errors() > ran {
		severity = Critical
	}
	switch {
	case hang.Certain && !hang.Partial:
		return trouble{state: NoResponse, severity: Critical, cause: "no call returns: " + stuck}
	case signs.Failing && w.FailedAt() >= closedAt:
		how := " failed"
		if recent[incident.Failed] == 0 {
			how = " timed out"
		}
		if w.Record.Counts.Affected() < fewCalls {
			severity = Info
		}
		cause := words.Clauses(words.OfTheLast(recent.Errors(), ran)+how, words.When(hang.Certain, stuck))
		return trouble{state: Failing, severity: severity, cause: cause}
	case signs.Slow:
		cause := words.OfTheLast(recent[incident.Slow], ran) + " were slow"
		return trouble{state: Slow, severity: Warning, cause: words.Clauses(cause, stuck)}
	case hang.Certain || signs.Abandoned:
		return trouble{state: Hanging, severity: Warning, cause: "some calls do not return: " + stuck}
	}
	return trouble{}
}

func (w *watch) shedding(m clock.Moment) trouble {
	recent := w.Recent()
	if recent[incident.Full] == 0 {
		return trouble{}
	}
	if line := w.guard.Line(m); line != "" {
		return trouble{state: Shedding, severity: Critical, cause: line}
	}
	b := w.guard.Bulkhead(m.Now)
	if !b.Full && w.Latest.Counts[incident.Full] == 0 {
		return trouble{}
	}
	cause := words.Clauses(b.Use, "it shed "+words.OfTheLast(recent[incident.Full], recent.Total()), b.Evidence,
		words.When(b.MostShed != "", "most in the last minutes from "+b.MostShed))
	return trouble{state: Shedding, severity: Critical, cause: cause}
}

// partlyOpen accounts for calls that are rejected as open, though the guard's breaker is closed.
func (w *watch) partlyOpen() trouble {
	if share := w.breaker.RampShare; share > 0 {
		cause := "its share of calls has grown to " + units.FormatRatio(share)
		return trouble{state: RampingUp, severity: Warning, cause: cause}
	}
	recent := w.Recent()
	wasOpen := func(s Stage) bool { return s.State == Open || s.State == RampingUp }
	if recent[incident.Open] == 0 || slices.ContainsFunc(w.open.States, wasOpen) {
		return trouble{}
	}
	cause := "the breakers of single keys, clients or paths rejected " +
		words.OfTheLast(recent[incident.Open], recent.Total())
	return trouble{state: PartlyOpen, severity: Warning, cause: cause}
}

// limited judges the calls that were limited by max_per_key or obey_retry_after, which no limit accounts for.
func (w *watch) limited(m clock.Moment) trouble {
	if !w.Signs().Limited {
		return trouble{}
	}
	why := "the dependency asked for a pause with Retry-After"
	if caller := w.guard.Bulkhead(m.Now).MostLimited; caller != "" {
		why = "over max_per_key, most from " + caller
	}
	recent := w.Recent()
	cause := "it limited " + words.OfTheLast(recent[incident.Limited], recent.Total())
	return trouble{state: Rejecting, severity: Warning, cause: words.Clauses(cause, why)}
}
