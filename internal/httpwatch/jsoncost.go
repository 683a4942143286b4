package httpwatch

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"io"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/engine/admission"
)

// These bound the memory and the work of finding a cost. Beyond them, it is not found.
const (
	// maxString is how much of a JSON string is looked at. A longer one, such as an image, is passed over.
	maxString = 256
	maxDepth  = 128
	// maxToken bounds a number, or a run of white space.
	maxToken = 64 << 10
	// maxEvent bounds a server-sent event, once its strings are cut to maxString.
	maxEvent = 1 << 20
	// maxInflation is how many bytes gzip may add to a body.
	maxInflation = 64 << 20
)

const gzipMagic = "\x1f\x8b"

var errTooComplex = errors.New("the body is beyond the limits on finding its cost")

// ParseCost reads a cost, and rounds a fraction up. A negative one is none.
func ParseCost(text string) (int64, bool) {
	cost, err := strconv.ParseFloat(strings.TrimSpace(text), 64)
	if err != nil || cost < 0 || math.IsNaN(cost) || math.IsInf(cost, 0) {
		return 0, false
	}
	return int64(math.Ceil(min(cost, maxCost))), true
}

// A costScanner finds costs in a JSON body, or in its server-sent events, as that is written to it.
// The decoders pull their input, so they run on a goroutine of their own, at the far end of a pipe.
type costScanner struct {
	pipe *io.PipeWriter
	done chan struct{}

	form     bodyForm
	tallies  map[string]tally // by source
	hints    [][]byte         // an event that has none of these need not be decoded
	isLast   bool             // no value follows the one that is being scanned
	unsynced bool             // there has been a write since the last catchUp

	// whole is set while the body's own syntax says that it has ended.
	// It and the tallies may be read after catchUp or stop, until the next write.
	whole bool
}

// A bodyForm is how a body holds its JSON.
type bodyForm uint8

const (
	oneValue bodyForm = iota
	jsonLines
	eventStream
)

func newCostScanner(sources []string, form bodyForm) *costScanner {
	r, w := io.Pipe()
	s := &costScanner{pipe: w, done: make(chan struct{}), form: form, tallies: map[string]tally{}}
	hints := lastEventTypes()
	for _, source := range sources {
		if inBody(source) {
			s.tallies[source] = newTally(source)
			hints = append(hints, s.tallies[source].hints()...)
		}
	}
	for _, hint := range hints {
		s.hints = append(s.hints, []byte(hint))
	}
	go func() {
		defer close(s.done)
		defer r.Close() // later writes return at once
		s.run(r)
	}()
	return s
}

func (s *costScanner) write(p []byte) {
	_, _ = s.pipe.Write(p) // it fails once the scanner has given up
	s.unsynced = true
}

// catchUp waits until all that was written has been scanned: only then does the scanner read again.
func (s *costScanner) catchUp() {
	if s.unsynced {
		_, _ = s.pipe.Write(nil) // it fails only after the scanner's last change
		s.unsynced = false
	}
}

// stop ends the input, and waits until all of it has been scanned.
func (s *costScanner) stop() {
	_ = s.pipe.Close()
	<-s.done
}

func (s *costScanner) run(body io.Reader) {
	// The first bytes tell better than Content-Encoding, which a middleware further out may have set.
	r := bufio.NewReader(body)
	if start, _ := r.Peek(len(gzipMagic)); string(start) == gzipMagic {
		compressed := &countingReader{Reader: r}
		inflated, err := gzip.NewReader(compressed)
		if err != nil {
			return
		}
		limit := func() int64 { return compressed.n + maxInflation }
		r = bufio.NewReader(&countingReader{Reader: inflated, limit: limit})
	}
	if start, _ := r.Peek(len("\ufeff")); string(start) == "\ufeff" {
		_, _ = r.Discard(len(start))
	}
	if s.form == eventStream {
		s.scanEvents(r)
	} else {
		s.scanJSON(&clippedReader{Reader: r})
	}
}

// scanJSON scans a sequence of JSON values.
func (s *costScanner) scanJSON(r io.Reader) {
	input := &countingReader{Reader: r}
	decoder := json.NewDecoder(input)
	decoder.UseNumber()
	input.limit = func() int64 { return decoder.InputOffset() + maxToken }
	for first := true; decoder.More(); first = false {
		s.whole = false
		s.isLast = s.form == oneValue && first
		if s.scanValue(decoder, input, make([]string, 0, 8)) != nil {
			return
		}
		s.whole = s.isLast
	}
}

func (s *costScanner) scanValue(decoder *json.Decoder, input *countingReader, path []string) error {
	token, err := decoder.Token()
	switch token := token.(type) {
	case json.Number:
		if decoder.InputOffset() < input.n { // or the body may have been cut within it
			s.note(path, string(token))
		}
	case string:
		s.note(path, token)
		if len(path) == 1 && path[0] == "type" && slices.Contains(lastEventTypes(), token) {
			s.isLast = true
		}
	case bool:
		if len(path) == 1 && path[0] == "done" && s.tallies[admission.FromLLM] != nil { // Ollama's mark
			s.isLast = token
		}
	case json.Delim:
		if len(path) == maxDepth {
			return errTooComplex
		}
		for i := 0; decoder.More(); i++ {
			name := strconv.Itoa(i)
			if token == '{' {
				key, err := decoder.Token()
				if err != nil {
					return err
				}
				name, _ = key.(string)
			}
			if err := s.scanValue(decoder, input, append(path, name)); err != nil {
				return err
			}
		}
		_, err = decoder.Token()
	}
	return err
}

func (s *costScanner) note(path []string, value string) {
	if n, ok := ParseCost(value); ok {
		for _, t := range s.tallies {
			t.note(path, n)
		}
	}
}

// scanEvents scans the data of each server-sent event. It goes byte by byte, since a line may be of any length.
func (s *costScanner) scanEvents(r *bufio.Reader) {
	const field = "data:"
	var (
		data     []byte
		clip     stringClipper
		column   int
		isData   = true // so far as the line has come
		previous byte
	)
	for {
		c, err := r.ReadByte()
		switch {
		case err != nil:
			s.scanEvent(data)
			return
		case c == '\n' && previous == '\r':
		case c == '\n' || c == '\r':
			if column == 0 {
				s.scanEvent(data)
				data = data[:0]
				clip = stringClipper{}
			}
			column, isData = 0, true
		case column < len(field):
			isData = isData && c == field[column]
			column++
		case isData && clip.keep(c) && len(data) < maxEvent:
			data = append(data, c)
		}
		previous = c
	}
}

func (s *costScanner) scanEvent(data []byte) {
	data = bytes.TrimSpace(data)
	if len(data) == 0 {
		return
	}
	s.whole = string(data) == "[DONE]"
	if slices.ContainsFunc(s.hints, func(hint []byte) bool { return bytes.Contains(data, hint) }) {
		s.scanJSON(bytes.NewReader(data))
	}
}
