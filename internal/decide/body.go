package decide

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/problem"
)

const (
	maxBodyBytes  = 64 << 10
	maxLabels     = 32
	maxLabelBytes = 4 << 10 // of a name and its value together
	maxQuoted     = 200     // of a worker's text in a message
)

// readFields passes each field of r's JSON object to read, whatever the Content-Type says. A null
// is a field left out. It does not use encoding/json, which would take longer than all the rest of a decision.
func readFields(r *http.Request, read func(name string, value gjson.Result) error) *httpguard.Problem {
	var data []byte
	var err error
	if r.ContentLength < 0 {
		data, err = io.ReadAll(io.LimitReader(r.Body, maxBodyBytes+1))
	} else if r.ContentLength <= maxBodyBytes {
		data = make([]byte, r.ContentLength)
		_, err = io.ReadFull(r.Body, data)
	}
	if r.ContentLength > maxBodyBytes || len(data) > maxBodyBytes {
		return problemf(http.StatusRequestEntityTooLarge, "The body is over %d KiB.", maxBodyBytes>>10)
	}
	text := string(bytes.TrimPrefix(data, []byte("\uFEFF")))
	object := gjson.Parse(text)
	if err == nil && (!gjson.Valid(text) || !utf8.ValidString(text) || !object.IsObject()) {
		err = errors.New("it must be one valid JSON object, in UTF-8")
	}
	if err == nil {
		err = eachField(object, read)
	}
	if err != nil {
		return problemf(http.StatusBadRequest, "The body cannot be read: %v.", err)
	}
	return nil
}

func eachField(object gjson.Result, read func(name string, value gjson.Result) error) (err error) {
	object.ForEach(func(name, value gjson.Result) bool {
		if value.Type == gjson.Null {
			return true
		}
		if err = read(name.Str, value); err != nil {
			err = fmt.Errorf("%s: %w", problem.Clip(name.Str, maxQuoted), err)
		}
		return err == nil
	})
	return err
}

func readString(value gjson.Result) (string, error) {
	if value.Type != gjson.String {
		return "", errors.New("it must be a string")
	}
	return value.Str, nil
}

func readCost(value gjson.Result) (int, error) {
	if value.Type != gjson.Number || value.Num < 0 || value.Num != math.Trunc(value.Num) {
		return 0, errors.New("it must be a whole number from 0")
	}
	return int(min(value.Num, math.MaxInt>>1)), nil
}

// callBody is the body of /v1/check and /v1/acquire.
type callBody struct {
	guard      string
	labels     label.Set
	labelCount int
	cost       int
	priority   fusebox.Priority
}

func (b *callBody) read(name string, value gjson.Result) (err error) {
	switch name {
	case "guard":
		b.guard, err = readString(value)
	case "labels":
		if !value.IsObject() {
			return errors.New("it must be an object")
		}
		err = eachField(value, b.readLabel)
	case "cost":
		b.cost, err = readCost(value)
	case "priority":
		err = b.priority.UnmarshalText([]byte(problem.Clip(value.String(), maxQuoted)))
	default:
		err = errors.New("unknown field; the fields are guard, labels, cost and priority")
	}
	return err
}

func (b *callBody) readLabel(name string, value gjson.Result) error {
	text := value.Str
	if value.Type == gjson.Number { // such as a user's id
		text = value.Raw
	} else if value.Type != gjson.String {
		return errors.New("it must be a string or a number")
	}
	if b.labelCount++; b.labelCount > maxLabels {
		return fmt.Errorf("there may be at most %d labels", maxLabels)
	} else if len(name)+len(text) > maxLabelBytes {
		return fmt.Errorf("it is over %d KiB", maxLabelBytes>>10)
	}
	b.labels.Put(name, text)
	return nil
}

// readCall returns the guard that r's body names, with its labels and cost.
func readCall(r *http.Request, snap *snapshot, line *logLine) (fusebox.Guard, fusebox.Priority, *httpguard.Problem) {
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
	default: // a label that is kept must not keep the whole body in memory
		guard = httpguard.WithLabels(guard.Cost(body.cost), func(name string) string { return strings.Clone(body.labels.Get(name)) })
		line.asks(guard, body.cost)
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

func (b *doneBody) read(name string, value gjson.Result) (err error) {
	switch {
	case name == "permit":
		b.permit, err = readString(value)
	case name == "outcome":
		b.outcome, err = readString(value)
	case name == "error":
		b.error, err = readString(value)
	case name == "settle" && value.IsObject():
		b.costs = map[string]int{}
		err = eachField(value, func(limit string, value gjson.Result) (err error) {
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
