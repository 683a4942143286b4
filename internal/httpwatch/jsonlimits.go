package httpwatch

import (
	"io"
)

// A stringClipper drops the ends of long strings from JSON text, since a decoder holds each string whole.
type stringClipper struct {
	inString, escaped bool
	digits            int // left of a \u escape
	length            int
	dropping          bool
}

// keep takes the text's next byte, and reports whether it stays.
func (s *stringClipper) keep(c byte) bool {
	switch {
	case s.escaped:
		s.escaped = false
		if c == 'u' {
			s.digits = 4
		}
	case s.digits > 0:
		s.digits--
	case c == '"':
		*s = stringClipper{inString: !s.inString}
	case s.inString: // a string is cut only here, outside any escape
		s.length++
		s.escaped = c == '\\'
		s.dropping = s.length > maxString
	}
	return !s.dropping
}

// A clippedReader is JSON text whose long strings are cut short.
type clippedReader struct {
	io.Reader
	clipper stringClipper
}

func (r *clippedReader) Read(p []byte) (kept int, err error) {
	for kept == 0 && err == nil && len(p) > 0 {
		var n int
		n, err = r.Reader.Read(p)
		for _, c := range p[:n] {
			if r.clipper.keep(c) {
				p[kept] = c
				kept++
			}
		}
	}
	return kept, err
}

// A countingReader counts what is read and, if it has a limit, fails beyond that.
type countingReader struct {
	io.Reader
	n     int64
	limit func() int64
}

func (r *countingReader) Read(p []byte) (int, error) {
	if r.limit != nil && r.n > r.limit() {
		return 0, errTooComplex
	}
	n, err := r.Reader.Read(p)
	r.n += int64(n)
	return n, err
}
