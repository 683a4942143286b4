package accesslog

import (
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// A Format is a kind of log line.
type Format string

// The formats that can be read.
const (
	Common    Format = "common"
	Combined  Format = "combined"
	Fusebox   Format = "fusebox"
	Caddy     Format = "caddy"
	Traefik   Format = "traefik"
	NginxJSON Format = "nginx-json"
	Envoy     Format = "envoy"
	Istio     Format = "istio"
	HAProxy   Format = "haproxy"
	ALB       Format = "alb"
	// Custom is a format that the user gave.
	Custom Format = "custom"
)

// Caveats are the ways in which a line may have been misread.
type Caveats uint8

const (
	// IgnoredFields marks a common or combined line with more fields than those formats have.
	IgnoredFields Caveats = 1 << iota
	// UnnamedForwardedFor marks an address after the user agent, which was taken for X-Forwarded-For.
	UnnamedForwardedFor
	// NoPeer marks a line that names its client only in X-Forwarded-For.
	NoPeer
	// NoZone marks a time without a zone, which was taken for UTC.
	NoZone
)

// A Request is one parsed line, of any format. Its strings may share the
// memory of the whole line, so clone those that are kept.
type Request struct {
	// Time is in nanoseconds since the Unix epoch.
	Time int64
	// Peer is the client as the log names it, or empty. ForwardedFor lists the hops before it.
	Peer, ForwardedFor string
	// Method is empty where the server logged something that was not HTTP.
	Method, Host, Target string
	// Status is the response's, or zero if the line has none.
	Status int
	// Labels has one item for each label that the Reader was asked for.
	Labels []Value
	// Decision is nil unless the line is the decision service's.
	Decision *Decision

	format  Format
	dropped int64
	caveats Caveats
}

// A Decision is what the decision service was asked.
type Decision struct {
	Via   Via
	Guard string // empty if the request met none
	Cost  int64
	// Labels has all the guard's labels, even those that other lines tell through their request.
	Labels map[string]string
}

// A Value is a label's value, or its fingerprint if it may be a secret.
type Value struct {
	Text string
	// Known is false where the log cannot tell. A known, empty Text is a label that the request lacked.
	Known bool
	// absent marks a label that the line would show if it were there, and if
	// the server logs it at all.
	absent bool
}

// redacted is what Caddy and Traefik write in place of a sensitive header.
const redacted = "REDACTED"

// headers gives a header's first value as one line logged it, by canonical name.
type headers func(name string) Value

func logged(text string) Value {
	if text == redacted {
		return Value{}
	}
	return Value{Text: text, Known: text != "", absent: text == ""}
}

// A label is a name such as "header.X-API-Key", taken apart.
type label struct{ full, source, name string }

func parseLabels(names []string) []label {
	labels := make([]label, len(names))
	for i, full := range names {
		source, name, _ := strings.Cut(full, ".")
		if source == "header" {
			name = http.CanonicalHeaderKey(name)
		}
		labels[i] = label{full, source, name}
	}
	return labels
}

// setLabels finds the labels in another server's line.
func (r *Request) setLabels(labels []label, header headers) {
	r.Labels = make([]Value, len(labels))
	for i, l := range labels {
		r.Labels[i] = r.find(l, header)
		r.Labels[i].Text = maskSecret(l.full, r.Labels[i].Text)
	}
}

// find rebuilds as much of the request as the proxy's own code needs to read a label.
func (r *Request) find(l label, header headers) Value {
	read := func(from *http.Request) Value { return logged(httpguard.Label(from, l.full, nil)) }
	switch {
	case l.source == "header" && l.name == "Host" && r.Host != "":
		return read(&http.Request{Host: r.Host})
	case l.source == "header":
		return header(l.name)
	case l.source == "query":
		_, query, _ := strings.Cut(r.Target, "?")
		return read(&http.Request{URL: &url.URL{RawQuery: query}})
	case l.source == "cookie":
		line := header("Cookie")
		if !line.Known {
			return line
		}
		return read(&http.Request{Header: http.Header{"Cookie": {line.Text}}})
	}
	return Value{}
}

// setClient takes an address, or a list of them with the nearest last.
func (r *Request) setClient(hops string) {
	if comma := strings.LastIndexByte(hops, ','); comma >= 0 {
		r.ForwardedFor, hops = hops[:comma], strings.TrimSpace(hops[comma+1:])
	}
	switch {
	case hops == "-" || hops == "@" || hops == "unix:":
	case strings.Contains(hops, ":"):
		if addr, ok := clientip.Parse(hops); ok {
			r.Peer = addr.String()
		}
	default:
		r.Peer = hops
	}
}

// isAddressChar reports whether an IP address can have c in it.
func isAddressChar(c rune) bool {
	return '0' <= c && c <= '9' || c == '.' || c == ':' || 'a' <= c && c <= 'f' || 'A' <= c && c <= 'F'
}

// endsInAddress reports whether text is an address, or a list whose last item is one.
func endsInAddress(text string) bool {
	text = strings.TrimRight(text, ", ")
	_, ok := clientip.Parse(text[strings.LastIndexByte(text, ',')+1:])
	return ok
}

// setTime refuses times that no real log has, which would also overflow.
func (r *Request) setTime(t time.Time) bool {
	const year2100 = 4_102_444_800
	r.Time = t.UnixNano()
	return 0 < t.Unix() && t.Unix() < year2100
}
