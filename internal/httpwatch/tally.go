package httpwatch

import (
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/admission"
)

// maxCost keeps sums from overflowing. It is far more than any limit can be owed.
const maxCost = 1 << 62

// ReadsBody reports whether any of the sources finds its cost in a response's body.
func ReadsBody(sources []string) bool { return slices.ContainsFunc(sources, inBody) }

func inBody(source string) bool {
	return source == admission.FromLLM || strings.HasPrefix(source, "json.")
}

// A tally works out one source's cost from the numbers in a body.
type tally interface {
	// hints returns words of which an event has at least one if it matters to the tally.
	hints() []string
	// note takes a number, and the keys and indexes that lead to it.
	note(path []string, n int64)
	figure() figure
}

// A figure is a cost as far as a body has told it.
type figure struct {
	cost  int64
	found bool
	// partial is set if the figure itself shows that more was to follow.
	partial bool
}

func (f *figure) add(n int64) {
	f.cost += min(n, maxCost-f.cost)
	f.found = true
}

func newTally(source string) tally {
	if source == admission.FromLLM {
		return &llmTally{highest: map[string]int64{}}
	}
	sum := &sumTally{last: map[int]int64{}}
	for term := range strings.SplitSeq(source, " + ") {
		sum.paths = append(sum.paths, strings.Split(term, ".")[1:])
	}
	return sum
}

// A sumTally adds up the last number at each of its paths, of which there may be just one.
type sumTally struct {
	paths [][]string
	last  map[int]int64 // by the index of the path
}

func (t *sumTally) hints() (names []string) {
	for _, path := range t.paths {
		names = append(names, lastName(path))
	}
	return names
}

// lastName returns the last part of a path that is no array index.
func lastName(path []string) string {
	for _, name := range slices.Backward(path) {
		if !isIndex(name) {
			return name
		}
	}
	return ""
}

func isIndex(name string) bool {
	_, err := strconv.Atoi(name)
	return err == nil
}

func (t *sumTally) note(path []string, n int64) {
	for i, wanted := range t.paths {
		if slices.Equal(path, wanted) {
			t.last[i] = n
		}
	}
}

func (t *sumTally) figure() (f figure) {
	for _, n := range t.last {
		f.add(n)
	}
	return f
}

// An llmTally knows where OpenAI, Anthropic, Gemini and Ollama report the tokens that a call used.
// All their counts are running totals, so the highest of each is the true one, and a later zero takes nothing back.
type llmTally struct {
	total   figure           // for an API that adds up for us
	highest map[string]int64 // of each part, for one that does not
	// onlyOpening is set while all that is known is from Anthropic's message_start, which precedes the output.
	onlyOpening bool
}

func (*llmTally) hints() []string { return []string{"_tokens", "totalTokenCount", "eval_count"} }

func (t *llmTally) note(path []string, n int64) {
	if len(path) == 0 || len(path) > 3 {
		return
	}
	if len(path) == 3 && isIndex(path[0]) { // Gemini's stream is an array unless it was asked for events
		path = path[1:]
	}
	name := path[len(path)-1]
	switch within := strings.Join(path[:len(path)-1], "."); {
	case name == "total_tokens" && (within == "usage" || within == "response.usage"),
		name == "totalTokenCount" && within == "usageMetadata":
		t.total = figure{cost: max(t.total.cost, n), found: true}
	case isAnthropicPart(name) && (within == "usage" || within == "message.usage"),
		(name == "prompt_eval_count" || name == "eval_count") && len(path) == 1:
		t.highest[name] = max(t.highest[name], n)
		t.onlyOpening = within == "message.usage"
	}
}

func isAnthropicPart(name string) bool {
	switch name {
	case "input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens", "output_tokens":
		return true
	}
	return false
}

func (t *llmTally) figure() figure {
	if t.total.found { // OpenAI's Responses API gives parts under Anthropic's names as well
		return t.total
	}
	f := figure{partial: t.onlyOpening}
	for _, n := range t.highest {
		f.add(n)
	}
	return f
}

// lastEventTypes are the types of the events that end a stream of OpenAI's Responses API, or of Anthropic.
// Clients stop there, without waiting for the end of the body.
func lastEventTypes() []string {
	return []string{"response.completed", "response.incomplete", "response.failed", "message_stop"}
}
