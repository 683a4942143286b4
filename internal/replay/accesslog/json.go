package accesslog

import (
	"cmp"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"
)

// A jsonLine has the fields of all three formats, so that one pass reads any.
type jsonLine struct {
	Fusebox int               `json:"fusebox"`
	Time    string            `json:"time"`
	IP      string            `json:"ip"`
	Method  string            `json:"method"`
	Host    string            `json:"host"`
	Path    string            `json:"path"`
	Labels  map[string]string `json:"labels"`
	Via     Via               `json:"via"`
	Asked   string            `json:"asked"`
	Cost    *int64            `json:"cost"`
	Dropped int64             `json:"dropped"`
	Status  int               `json:"status"` // Caddy's too

	// Caddy's.
	Logger   string          `json:"logger"`
	TS       json.RawMessage `json:"ts"`
	Duration json.RawMessage `json:"duration"`
	Request  struct {
		RemoteIP   string      `json:"remote_ip"`
		RemoteAddr string      `json:"remote_addr"`
		ClientIP   string      `json:"client_ip"`
		Method     string      `json:"method"`
		Host       string      `json:"host"`
		URI        string      `json:"uri"`
		Headers    http.Header `json:"headers"`
	} `json:"request"`

	// Traefik's.
	StartUTC, StartLocal                    string
	ClientHost, ClientAddr                  string
	RequestMethod, RequestHost, RequestPath string
	DownstreamStatus                        int
}

func (p *parser) json(line string, r *Request) bool {
	if !strings.HasPrefix(line, "{") {
		return false
	}
	var l jsonLine
	text := []byte(line)
	err := json.Unmarshal(text, &l)
	switch r.Status = cmp.Or(l.Status, l.DownstreamStatus); {
	case err != nil:
		return false
	case l.Fusebox == formatVersion:
		return p.fusebox(&l, r)
	case l.Request.Method != "":
		return p.caddy(&l, r)
	case l.RequestMethod != "":
		return p.traefik(&l, text, r)
	}
	return false
}

func (p *parser) fusebox(l *jsonLine, r *Request) bool {
	r.format, r.dropped = Fusebox, max(l.Dropped, 0)
	r.Method, r.Host, r.Target = l.Method, l.Host, l.Path
	if l.Via != "" {
		r.Status = 0 // the line has that of the decision, and not of the call
		r.Decision = &Decision{Via: l.Via, Guard: l.Asked, Cost: *cmp.Or(l.Cost, new(int64(1))), Labels: l.Labels}
	}
	r.setClient(cmp.Or(l.IP, l.Labels["ip"]))
	r.Labels = make([]Value, len(p.labels))
	for i, want := range p.labels {
		for name, text := range l.Labels {
			if name == want.full || want.source == "header" && strings.EqualFold(name, want.full) {
				r.Labels[i] = Value{Text: text, Known: true}
			}
		}
	}
	return r.setTime(parseTime(l.Time))
}

func (p *parser) caddy(l *jsonLine, r *Request) bool {
	// Caddy's errors and debugging lines repeat the request of an access line.
	if strings.HasPrefix(l.Logger, "http.log.error") || strings.HasPrefix(l.Logger, "http.handlers") {
		return false
	}
	in := &l.Request
	r.format, r.Method, r.Host, r.Target = Caddy, in.Method, in.Host, in.URI
	r.setClient(cmp.Or(in.ClientIP, in.RemoteIP, in.RemoteAddr))
	if in.ClientIP == "" || in.ClientIP == in.RemoteIP { // else Caddy has looked behind its own trusted proxies
		r.ForwardedFor = strings.Join(in.Headers["X-Forwarded-For"], ",")
	}
	r.setLabels(p.labels, func(name string) Value {
		if values, listed := in.Headers[name]; listed && len(values) == 0 {
			return Value{} // how earlier versions redact
		}
		return logged(in.Headers.Get(name))
	})
	// The time is that of the response. Rounded to the second, it is better left as it is.
	t := epochTime(string(l.TS))
	if t.Nanosecond() != 0 || !strings.HasPrefix(string(l.TS), `"`) {
		t = t.Add(-caddyDuration(string(l.Duration)))
	}
	return r.setTime(t)
}

// caddyDuration reads a JSON string, or a number of seconds or whole nanoseconds.
func caddyDuration(value string) time.Duration {
	const tooManySeconds = 10_000
	value = strings.Trim(value, `"`)
	if n, err := strconv.ParseInt(value, 10, 64); err == nil && n >= tooManySeconds {
		return time.Duration(n)
	}
	if n, err := strconv.ParseFloat(value, 64); err == nil {
		value = strconv.FormatFloat(n, 'f', 6, 64) + "s"
	}
	d, _ := time.ParseDuration(value) // without one, the time of the response has to do
	return max(d, 0)
}

func (p *parser) traefik(l *jsonLine, text []byte, r *Request) bool {
	r.format, r.Method, r.Host, r.Target = Traefik, l.RequestMethod, l.RequestHost, l.RequestPath
	r.setClient(cmp.Or(l.ClientHost, l.ClientAddr))
	var fields map[string]json.RawMessage
	r.setLabels(p.labels, func(name string) Value {
		if fields == nil && json.Unmarshal(text, &fields) != nil {
			return Value{}
		}
		var value string
		if raw, ok := fields["request_"+name]; ok && json.Unmarshal(raw, &value) != nil {
			return Value{}
		}
		return logged(value)
	})
	return r.setTime(parseTime(cmp.Or(l.StartUTC, l.StartLocal, l.Time)))
}
