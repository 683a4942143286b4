package decide

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/label"
	"github.com/fusebox/fusebox/internal/engine/problem"
	"github.com/fusebox/fusebox/internal/httpguard"
)

const (
	maxBodyBytes  = 64 << 10
	maxLabels     = 32
	maxLabelBytes = 4 << 10 // of a name and its value together
	maxQuoted     = 200     // of a worker's text in a message
)

// A fieldReader takes one field of a JSON object. A number comes as a [json.Number].
type fieldReader func(name string, value any) error

// readFields passes each field of r's JSON object to read, whatever the Content-Type says.
func readFields(r *http.Request, read fieldReader) *httpguard.Problem {
	data, err := io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	if len(data) > maxBodyBytes {
		return problemf(http.StatusRequestEntityTooLarge, "The body is over %d KiB.", maxBodyBytes>>10)
	}
	if err == nil {
		err = decodeFields(bytes.TrimPrefix(data, []byte("\uFEFF")), read)
	}
	if err != nil {
		return problemf(http.StatusBadRequest, "The body cannot be read: %v.", err)
	}
	return nil
}

func decodeFields(data []byte, read fieldReader) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber() // an id may have more digits than a float holds
	var value any
	err := decoder.Decode(&value)
	object, isObject := value.(map[string]any)
	rest := bytes.TrimSpace(data[decoder.InputOffset():])
	// The decoder would replace invalid UTF-8, and so make one key of different labels.
	if err != nil || !isObject || len(rest) > 0 || !utf8.Valid(data) {
		return errors.New("it must be one valid JSON object, in UTF-8")
	}
	return eachField(object, read)
}

// eachField goes in order of name, so that a body always gets the same error. A null is a field left out.
func eachField(object map[string]any, read fieldReader) error {
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if object[name] == nil {
			continue
		}
		if err := read(name, object[name]); err != nil {
			return fmt.Errorf("%s: %w", problem.Clip(name, maxQuoted), err)
		}
	}
	return nil
}

func readString(value any) (string, error) {
	text, ok := value.(string)
	if !ok {
		return "", errors.New("it must be a string")
	}
	return text, nil
}

func readCost(value any) (int, error) {
	number, ok := value.(json.Number)
	cost, _ := number.Float64() // one that is out of range comes back infinite, and is capped below
	if !ok || cost < 0 || cost != math.Trunc(cost) {
		return 0, errors.New("it must be a whole number from 0")
	}
	return int(min(cost, math.MaxInt>>1)), nil
}

// callBody is the body of /v1/check and /v1/acquire.
type callBody struct {
	guard      string
	labels     label.Set
	labelCount int
	cost       int
	priority   fusebox.Priority
}

func (b *callBody) read(name string, value any) (err error) {
	switch name {
	case "guard":
		b.guard, err = readString(value)
	case "labels":
		labels, ok := value.(map[string]any)
		if !ok {
			return errors.New("it must be an object")
		}
		err = eachField(labels, b.readLabel)
	case "cost":
		b.cost, err = readCost(value)
	case "priority":
		err = b.priority.UnmarshalText([]byte(problem.Clip(fmt.Sprint(value), maxQuoted)))
	default:
		err = errors.New("unknown field; the fields are guard, labels, cost and priority")
	}
	return err
}

func (b *callBody) readLabel(name string, value any) error {
	var text string
	switch value := value.(type) {
	case string:
		text = value
	case json.Number: // such as a user's id
		text = value.String()
	default:
		return errors.New("it must be a string or a number")
	}
	b.labelCount++
	if b.labelCount > maxLabels {
		return fmt.Errorf("there may be at most %d labels", maxLabels)
	}
	if len(name)+len(text) > maxLabelBytes {
		return fmt.Errorf("it is over %d KiB", maxLabelBytes>>10)
	}
	b.labels.Put(name, text)
	return nil
}

// readCall returns the guard that r's body names, with its labels and cost.
func readCall(r *http.Request, snap *snapshot) (fusebox.Guard, fusebox.Priority, *httpguard.Problem) {
	body := callBody{cost: 1}
	p := readFields(r, body.read)
	guard, known := snap.guards[body.guard]
	switch {
	case p != nil:
	case body.guard == "":
		p = problemf(http.StatusBadRequest, `The body needs guard, as in {"guard": "api"}.`)
	case !known:
		name := problem.Clip(body.guard, maxQuoted)
		p = problemf(http.StatusBadRequest, "There is no guard %q%s", name, cmp.Or(problem.Suggest(name, maps.Keys(snap.guards)), "."))
	default:
		guard = httpguard.WithLabels(guard.Cost(body.cost), body.labels.Get)
	}
	return guard, body.priority, p
}

// doneBody is the body of /v1/done.
type doneBody struct {
	permit, outcome, error string
	// The call's real cost is one for all its limits that settle, or one for each by name.
	cost  *int
	costs map[string]int
}

func (b *doneBody) read(name string, value any) (err error) {
	byLimit, isObject := value.(map[string]any)
	switch {
	case name == "permit":
		b.permit, err = readString(value)
	case name == "outcome":
		b.outcome, err = readString(value)
	case name == "error":
		b.error, err = readString(value)
	case name == "settle" && isObject:
		b.costs = map[string]int{}
		err = eachField(byLimit, func(limit string, value any) (err error) {
			b.costs[limit], err = readCost(value)
			return err
		})
	case name == "settle":
		b.cost = new(int)
		*b.cost, err = readCost(value)
	default:
		err = errors.New("unknown field; the fields are permit, outcome, error and settle")
	}
	return err
}

func (b *doneBody) failure() error {
	return errors.New(cmp.Or(strings.Clone(problem.Clip(b.error, maxQuoted)), "the worker did not say why"))
}

// costsOf returns the real cost for each limit that has one, given the guard's limits that settle.
func (b *doneBody) costsOf(limits []string) (map[string]int, *httpguard.Problem) {
	if b.cost == nil {
		for name := range b.costs {
			if !slices.Contains(limits, name) {
				return nil, problemf(http.StatusBadRequest, "This permit's guard has no limit %q with settle in its rule.", problem.Clip(name, maxQuoted))
			}
		}
		return b.costs, nil
	}
	if len(limits) == 0 {
		return nil, problemf(http.StatusBadRequest, "This permit's guard has no limit with settle in its rule.")
	}
	costs := map[string]int{}
	for _, name := range limits {
		costs[name] = *b.cost
	}
	return costs, nil
}
