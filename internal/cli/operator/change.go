package operator

import (
	"fmt"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

// OverrideText confirms an override and names those that it replaced, with its times in zone.
func OverrideText(o fusebox.Override, zone *time.Location, replaced ...fusebox.Override) string {
	var p page
	const layout = time.DateTime + " MST"
	span := fmt.Sprintf("for %s, until %s", roughly(o.Until.Sub(o.Since)), o.Until.In(zone).Format(layout))
	if o.Kind == fusebox.KindFault {
		p.line(fmt.Sprintf("A drill runs on the guard %s %s: %s.", o.Name, span, health.Drill(o)))
	} else {
		p.line(fmt.Sprintf("The %s %s%s is %s %s.", o.Kind, o.Name, forKey(o.Key), health.Effect(o), span))
	}
	for _, old := range replaced {
		p.line(fmt.Sprintf("It replaces the override%s (%s, until %s).", health.Signature(old), health.Effect(old), old.Until.In(zone).Format(layout)))
	}
	if o.Local {
		p.line("This holds on one instance only, and is not stored: a restart ends it.")
	}
	return p.String()
}

func forKey(key string) string { return when(key != "", ", for the key "+key+",") }

// UndoText confirms the end of an override. It leaves out the key, which may be a secret.
func UndoText(undo adminapi.UndoOverride) string {
	text := fmt.Sprintf("The %s %s follows the rules again%s", undo.Kind, undo.Name, when(undo.Key != "", " for that key"))
	if undo.Kind == fusebox.KindFault {
		text = "The drill on the guard " + undo.Name + " is over"
	}
	return Plain(text+when(undo.Local, ", on one instance only")) + ".\n"
}

// UsageText says what a key has spent and has left.
func UsageText(u adminapi.KeyUsage) string {
	var p page
	remaining := "unlimited"
	if u.Remaining != nil {
		remaining = number(*u.Remaining)
	}
	wait := func(d time.Duration) string { return orNone(when(d > 0, roughly(max(d, time.Second)))) }
	rate := u.Rate + when(u.Tier != "", " (tier "+u.Tier+")")
	if u.TierUnknown {
		rate += " (or its tier's)"
	}
	p.table([]string{"LIMIT", "KEY", "RATE", "SPENT", "REMAINING", "RETRY AFTER", "ALL BACK IN"},
		[][]string{{u.Name, orNone(u.Key), rate, number(u.Spent), remaining, wait(u.RetryAfter), wait(u.Reset)}})
	if u.Spent == 0 {
		p.line("This key has no calls counted, or all that it spent has come back.")
	}
	if u.Scope != fusebox.ScopeFleet {
		p.line(ownCounts)
	}
	return p.String()[1:]
}

const ownCounts = "Each instance counts for itself, and these are the figures of the one that responded."

// ResetText confirms that a key starts afresh.
func ResetText(u adminapi.ResetKey) string {
	whom := "for that key"
	if u.Key == "" {
		whom = "for calls without a key. To reset one caller of a limit that has by, give --key"
	}
	return Plain("The limit "+u.Name+" starts afresh "+whom) + ".\nA limit with scope: instance is reset only on the instance that responded.\n"
}
