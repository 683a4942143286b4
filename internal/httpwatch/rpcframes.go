package httpwatch

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"io"
	"net/http"
	"strings"

	"github.com/fusebox/fusebox/internal/httpguard"
)

const (
	frameHeaderSize = 5
	compressedFlag  = 0x01
	webTrailerFlag  = 0x80
	// maxLastFrame bounds the frame that is kept for its status.
	maxLastFrame = 64 << 10
)

// A frameScanner passes over the messages of a gRPC-Web or Connect body, and keeps the frame that ends it.
type frameScanner struct {
	framing httpguard.Framing
	text    []byte // base64 that is short of a group of four
	header  []byte
	left    int64 // of the current frame
	last    bool
	payload []byte // of the last frame
}

func (s *frameScanner) write(p []byte) {
	if s.framing == httpguard.GRPC {
		return // its status is in trailers
	}
	if s.framing != httpguard.GRPCWebText {
		s.scan(p)
		return
	}
	// Each chunk is padded by itself, so the groups are decoded one by one.
	var decoded [3]byte
	for _, c := range p {
		s.text = append(s.text, c)
		if len(s.text) == 4 {
			n, _ := base64.StdEncoding.Decode(decoded[:], s.text) // a client fails on what cannot be decoded
			s.scan(decoded[:n])
			s.text = s.text[:0]
		}
	}
}

func (s *frameScanner) scan(p []byte) {
	for len(p) > 0 && !s.ended() {
		if len(s.header) < frameHeaderSize {
			s.header = append(s.header, p[0])
			p = p[1:]
			if len(s.header) < frameHeaderSize {
				continue
			}
			s.left = int64(binary.BigEndian.Uint32(s.header[1:]))
			s.last = s.header[0]&(httpguard.ConnectEndFlag|webTrailerFlag) != 0
		}
		n := int(min(s.left, int64(len(p))))
		if s.last && len(s.payload)+n <= maxLastFrame {
			s.payload = append(s.payload, p[:n]...)
		}
		s.left -= int64(n)
		p = p[n:]
		if s.left == 0 && !s.last {
			s.header = s.header[:0]
		}
	}
}

func (s *frameScanner) ended() bool { return s.last && s.left == 0 }

// status returns the code and the trailers of the last frame, if that has come and can be read.
func (s *frameScanner) status() (httpguard.RPCCode, http.Header, bool) {
	payload, trailer := s.payload, http.Header{}
	if !s.ended() {
		return 0, nil, false
	}
	if s.header[0]&compressedFlag != 0 {
		payload = gunzip(payload, maxLastFrame)
	}
	if s.framing != httpguard.ConnectStream {
		for line := range bytes.Lines(payload) {
			name, value, _ := strings.Cut(string(line), ":")
			trailer.Add(strings.TrimSpace(name), strings.TrimSpace(value))
		}
		code, ok := httpguard.TrailerCode(trailer)
		return code, trailer, ok
	}
	var end httpguard.ConnectEnd
	if json.Unmarshal(payload, &end) != nil {
		return 0, nil, false
	}
	for name, values := range end.Metadata {
		trailer[http.CanonicalHeaderKey(name)] = values
	}
	if end.Error == nil {
		return 0, trailer, true
	}
	return httpguard.CodeNamed(end.Error.Code), trailer, true
}

// gunzip returns as much of data as it can decompress, up to limit bytes.
func gunzip(data []byte, limit int64) []byte {
	r, err := gzip.NewReader(bytes.NewReader(data))
	if err != nil {
		return nil
	}
	data, _ = io.ReadAll(io.LimitReader(r, limit))
	return data
}
