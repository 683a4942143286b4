// Package accesslog writes Fusebox's access log, and reads it and the logs of other servers.
package accesslog

import (
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/engine/receipt"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// A Via is the way in which the decision service was asked.
type Via string

// The ways.
const (
	ViaAuth    Via = "auth"
	ViaEnvoy   Via = "envoy"
	ViaCheck   Via = "check"
	ViaAcquire Via = "acquire"
)

// An Entry is one request that the proxy has finished with, or one decision of the decision service.
type Entry struct {
	// Time is when the request arrived.
	Time time.Time
	// IP is the client's address, after trusted proxies are taken into account.
	IP     string
	Method string
	Host   string
	// Path is escaped as it was sent. It has no query, which may hold secrets.
	Path string
	// Route is the pattern that matched, if one did.
	Route  string
	Status int
	// Reason is the Fusebox-Reason of the response, or empty for an upstream's own.
	Reason string
	// Guard and Rule name what refused the request.
	Guard, Rule string
	// Upstream is the last one tried.
	Upstream string
	Duration time.Duration
	// TraceID is from the request's traceparent header, if that is valid.
	TraceID string
	// Labels holds every label that the rules use, with an empty value where
	// the request lacks it. The Writer keeps the slice.
	Labels []Label
	receipt.Facts

	// Via is empty for the proxy. Asked is the guard of a decision, and Cost is nil for the usual 1.
	Via   Via
	Asked string
	Cost  *int
}

// A Label is a value that limits count by. Secret ones are written as fingerprints.
type Label struct{ Name, Value string }

// formatVersion is the value of the field that marks a line as ours.
const formatVersion = 1

// A line is an Entry as it is written.
type line struct {
	Fusebox  int       `json:"fusebox"`
	Time     time.Time `json:"time"`
	Via      Via       `json:"via,omitempty"`
	Asked    string    `json:"asked,omitempty"`
	Cost     *int      `json:"cost,omitempty"`
	IP       string    `json:"ip"`
	Method   string    `json:"method"`
	Host     string    `json:"host"`
	Path     string    `json:"path"`
	Route    string    `json:"route,omitempty"`
	Status   int       `json:"status"`
	Outcome  string    `json:"outcome"`
	Guard    string    `json:"guard,omitempty"`
	Rule     string    `json:"rule,omitempty"`
	Upstream string    `json:"upstream,omitempty"`
	receipt.Facts
	DurationMS float64           `json:"duration_ms"`
	TraceID    string            `json:"trace_id,omitempty"`
	Labels     map[string]string `json:"labels,omitempty"`
	// Dropped counts the entries lost since the line before.
	Dropped int64 `json:"dropped,omitempty"`
}

func (e *Entry) line() line {
	l := line{
		Fusebox: formatVersion, Time: e.Time.UTC(), IP: e.IP, Method: e.Method, Host: e.Host, Path: e.Path,
		Route: e.Route, Status: e.Status, Outcome: e.Reason, Guard: e.Guard, Rule: e.Rule, Upstream: e.Upstream,
		DurationMS: float64(e.Duration.Microseconds()) / 1000, TraceID: e.TraceID,
		Via: e.Via, Asked: e.Asked, Cost: e.Cost, Facts: e.Facts,
		Labels: make(map[string]string, len(e.Labels)),
	}
	if l.Outcome == "" {
		l.Outcome = "passed"
	}
	for _, label := range e.Labels {
		l.Labels[label.Name] = maskSecret(label.Name, label.Value)
	}
	return l
}

// size is about how much memory the entry holds on to.
func (e *Entry) size() int {
	const fixed = 256
	n := fixed + len(e.Method) + len(e.Host) + len(e.Path)
	for _, label := range e.Labels {
		n += len(label.Name) + len(label.Value)
	}
	return n
}

// TraceID returns the trace id of a W3C traceparent header, VERSION-TRACE-PARENT-FLAGS, or "" if it is malformed.
func TraceID(traceparent string) string {
	const versionLength, idLength = 2, 32
	version, rest, _ := strings.Cut(traceparent, "-")
	id, _, complete := strings.Cut(rest, "-")
	id = strings.ToLower(id)
	isID := len(id) == idLength && strings.Trim(id, "0123456789abcdef") == "" && strings.Trim(id, "0") != ""
	if !complete || len(version) != versionLength || !isID {
		return ""
	}
	return strings.Clone(id)
}

// maskSecret replaces a value that may be a secret with its fingerprint.
func maskSecret(label, value string) string {
	if value == "" || !fingerprint.Secret(label) {
		return value
	}
	return fingerprint.Of(value).String()
}
