package panel

import (
	"context"
	"math"
	"slices"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/health"
)

// A journalQuery selects events. A field that is empty selects all.
type journalQuery struct {
	name  string
	about health.Kind // of rule
	words searchWords
}

// search returns the newest n events that q selects, however old they are. It reads the whole journal only if it must.
func (q journalQuery) search(ctx context.Context, box *fusebox.Box, n int) ([]fusebox.Event, error) {
	events, err := box.Journal(ctx, q.name, n)
	if err == nil && len(events) == n && slices.ContainsFunc(events, q.excludes) {
		events, err = box.Journal(ctx, q.name, math.MaxInt)
	}
	events = slices.DeleteFunc(events, q.excludes)
	return events[:min(n, len(events))], err
}

func (q journalQuery) excludes(e fusebox.Event) bool {
	kind, texts := e.Kind, []string{string(e.Kind), e.Name, string(e.To), e.Cause, e.Error, e.Instance}
	if o := e.Override; o != nil {
		kind, texts = o.Kind, append(texts, o.Author, o.Reason)
	}
	for _, c := range e.Changes {
		texts = append(texts, c.String())
	}
	return q.about != "" && ruleOf(kind) != q.about || !q.words.occurIn(e.Key, texts...)
}

// ruleOf returns the kind of rule that an event of this kind names.
func ruleOf(kind fusebox.Kind) health.Kind {
	switch kind {
	case fusebox.KindQuota:
		return health.KindLimit
	case fusebox.KindBulkhead, fusebox.KindWaitingRoom:
		return health.KindGuard
	default:
		return health.About(fusebox.Override{Kind: kind})
	}
}

// searchWords must all occur, in any case. A secret key finds its fingerprint.
type searchWords []struct{ lower, fingerprint string }

func wordsOf(text string) searchWords {
	fields := strings.Fields(text)
	words := make(searchWords, len(fields))
	for i, word := range fields {
		words[i].lower, words[i].fingerprint = strings.ToLower(word), fingerprint.Of(word).String()
	}
	return words
}

func (words searchWords) occurIn(key string, texts ...string) bool {
	all := strings.ToLower(key + "\n" + strings.Join(texts, "\n"))
	for _, word := range words {
		if !strings.Contains(all, word.lower) && key != word.fingerprint {
			return false
		}
	}
	return true
}
