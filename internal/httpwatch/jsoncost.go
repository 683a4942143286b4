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
	return int64(math.Ceil(min(cost, math.MaxInt64/2))), true
}

// A costScanner finds costs in a JSON body, or in its server-sent events, as that is written to it.
// The decoders pull their input, so they run on a goroutine of their own, at the far end of a pipe.
type costScanner struct {
	pipe *io.PipeWriter
	done chan struct{}

	sources []string   // such as "json.usage.total_tokens"
	paths   [][]string // of each source
	// These may be read once stop has returned.
	found map[string]int64
	whole bool // the body's own syntax says that it has ended
}

func newCostScanner(sources []string, events bool) *costScanner {
	r, w := io.Pipe()
	s := &costScanner{pipe: w, done: make(chan struct{}), found: map[string]int64{}}
	for _, source := range sources {
		if isJSONSource(source) {
			s.sources = append(s.sources, source)
			s.paths = append(s.paths, strings.Split(source, ".")[1:])
		}
	}
	go func() {
		defer close(s.done)
		defer r.Close() // later writes return at once
		s.run(r, events)
	}()
	return s
}

func (s *costScanner) write(p []byte) { _, _ = s.pipe.Write(p) } // it fails once the scanner has given up

// stop ends the input, and waits until all of it has been scanned.
func (s *costScanner) stop() {
	_ = s.pipe.Close()
	<-s.done
}

func (s *costScanner) run(body io.Reader, events bool) {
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
	if events {
		s.scanEvents(r)
	} else {
		s.whole = s.scanJSON(&clippedReader{Reader: r}) == 1
	}
}

// scanJSON scans a sequence of JSON values, and returns how many it had, or 0 if the last was incomplete.
func (s *costScanner) scanJSON(r io.Reader) (values int) {
	input := &countingReader{Reader: r}
	decoder := json.NewDecoder(input)
	decoder.UseNumber()
	input.limit = func() int64 { return decoder.InputOffset() + maxToken }
	for ; decoder.More(); values++ {
		if s.scanValue(decoder, input, make([]string, 0, 8)) != nil {
			return 0
		}
	}
	return values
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
	for i, wanted := range s.paths {
		if !slices.Equal(path, wanted) {
			continue
		}
		if cost, ok := ParseCost(value); ok {
			s.found[s.sources[i]] = cost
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
	// Most events have no cost, and need not be decoded.
	if slices.ContainsFunc(s.paths, func(path []string) bool { return bytes.Contains(data, []byte(lastName(path))) }) {
		s.scanJSON(bytes.NewReader(data))
	}
}

// lastName returns the last part of a path that is no array index.
func lastName(path []string) string {
	for _, name := range slices.Backward(path) {
		if _, err := strconv.Atoi(name); err != nil {
			return name
		}
	}
	return ""
}
