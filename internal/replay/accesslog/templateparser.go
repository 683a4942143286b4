package accesslog

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/clientip"
)

// A templateParser reads the lines of one log by a Template.
type templateParser struct {
	*Template
	parser *parser
	values []string // of the line in hand
	// labelFields gives the field of each label, and cookieField that of the Cookie header. Either may be -1.
	labelFields []int
	cookieField int
	// unread lists the fields that replay has no use for, and that might hold the real client.
	unread []int
	lines  int
	// furthest is the last field that a line has reached without fitting.
	furthest int
}

func (p *parser) byTemplate(t *Template) *templateParser {
	find := func(name string) int {
		return slices.IndexFunc(t.fields, func(f field) bool { return f.name == name })
	}
	tp := &templateParser{Template: t, parser: p, values: make([]string, len(t.fields)), cookieField: find("http_cookie")}
	for _, l := range p.labels {
		i := -1
		if prefix, ok := labelPrefixes[l.source]; ok {
			i = find(prefix + strings.ToLower(strings.ReplaceAll(l.name, "-", "_")))
		}
		tp.labelFields = append(tp.labelFields, i)
	}
	for i, f := range t.fields {
		if f.role <= roleLabel && !notTheClient.MatchString(f.name) {
			tp.unread = append(tp.unread, i)
		}
	}
	return tp
}

func (p *templateParser) parse(line string, r *Request) bool {
	found, ok := p.split(line, p.values)
	switch {
	case !ok:
	case !p.setClient(r):
		found = p.position[rolePeer]
	case !r.setTime(p.arrival(r)):
		found = p.position[p.timeRole()]
	case !p.setStatus(r):
		found = p.position[roleStatus]
	default:
		r.format = p.format
		p.setRequest(r)
		p.setLabels(r)
		p.findUnreadAddress(r)
		return true
	}
	p.furthest = max(p.furthest, found)
	return false
}

// get returns the value that has a role, or "".
func (p *templateParser) get(r role) string { return p.value(p.position[r]) }

func (p *templateParser) value(field int) string {
	if field < 0 {
		return ""
	}
	text := undash(p.values[field])
	if text == "null" && p.escape == escapeJSON && !strings.HasPrefix(p.fields[field].after, `"`) {
		return ""
	}
	if p.escape != escapeNone && strings.IndexByte(text, '\\') >= 0 {
		text, _ = unescape(text)
	}
	return text
}

func (p *templateParser) setClient(r *Request) bool {
	hops := p.get(roleForwardedFor)
	if !p.has(rolePeer) {
		if endsInAddress(hops) {
			r.setClient(hops)
			r.caveats |= NoPeer
		}
		return true
	}
	peer := p.get(rolePeer)
	if r.ForwardedFor = hops; peer == "" || peer == "unix:" || peer == "unix" {
		return true
	}
	addr, ok := clientip.Parse(peer)
	if r.Peer = peer; !addr.Is4() || strings.IndexByte(peer, ':') >= 0 {
		r.Peer = addr.String()
	}
	return ok
}

func (p *templateParser) timeRole() role {
	switch {
	case p.has(roleStart):
		return roleStart
	case p.has(roleMsec):
		return roleMsec
	}
	return roleTime
}

// arrival returns the zero Time for what it cannot read.
func (p *templateParser) arrival(r *Request) time.Time {
	role := p.timeRole()
	stamp := p.get(role)
	switch {
	case !strings.Contains(stamp, ":"):
		took, _ := strconv.ParseFloat(p.get(roleDuration), 64) // without it, the time of the response has to do
		return epochTime(stamp).Add(-time.Duration(max(took, 0) * float64(time.Second)).Round(time.Microsecond))
	case strings.Contains(stamp, "/") && !strings.Contains(stamp, " "):
		r.caveats |= NoZone
		return p.parser.haproxyTime(stamp)
	}
	return p.parser.time(stamp)
}

func (p *templateParser) setStatus(r *Request) bool {
	status, err := strconv.Atoi(cmp.Or(p.get(roleStatus), "0"))
	r.Status = max(status, 0) // HAProxy writes -1 if it sent no response
	return err == nil
}

// decodedPathEscapes restores enough of the escapes that $uri has lost for the path to be routed.
var decodedPathEscapes = strings.NewReplacer(" ", "%20", "#", "%23")

func (p *templateParser) setRequest(r *Request) {
	r.Host = cmp.Or(p.get(roleHostHeader), p.get(roleHost))
	if request := p.get(roleRequest); strings.HasPrefix(request, "/") { // some JSON formats give that key to $request_uri
		r.Method, r.Target = p.get(roleMethod), request
	} else if r.setRequestLine(request); r.Method == "" {
		r.Method, r.Target = p.get(roleMethod), p.get(roleTarget)
	}
	if r.Target == "" {
		r.Target = decodedPathEscapes.Replace(p.get(rolePath))
	}
	if query := p.get(roleQuery); query != "" && !p.has(roleRequest) && !strings.Contains(r.Target, "?") {
		r.Target += "?" + query
	}
	if undash(r.Method) == "" || r.Target == "" { // Envoy and ALB write dashes for what was not HTTP
		r.Method, r.Target = "", ""
	}
	if r.caveats&NoZone != 0 { // only HAProxy writes such times, and it escapes a byte as #XX
		r.Target = strings.ReplaceAll(r.Target, "#", "%")
	}
	if strings.HasPrefix(r.Target, "/") {
		return
	}
	if _, rest, absolute := strings.Cut(r.Target, "://"); absolute {
		if slash := strings.IndexByte(rest, '/'); slash >= 0 {
			r.Host, r.Target = rest[:slash], rest[slash:]
		}
	}
}

// setLabels prefers a label's own variable, which also tells when the request lacked it.
func (p *templateParser) setLabels(r *Request) {
	r.Labels = make([]Value, len(p.labelFields))
	for i, l := range p.parser.labels {
		v := Value{Text: p.value(p.labelFields[i]), Known: true}
		if p.labelFields[i] < 0 || l.name == "Host" && l.source == "header" {
			v = r.find(l, p.cookieHeader)
		} else if l.source == "query" {
			v.Text, _ = url.QueryUnescape(v.Text) // the proxy too takes a malformed value for none
		}
		v.Text = maskSecret(l.full, v.Text)
		r.Labels[i] = v
	}
}

func (p *templateParser) cookieHeader(name string) Value {
	if name != "Cookie" || p.cookieField < 0 {
		return Value{}
	}
	return logged(p.value(p.cookieField))
}

// findUnreadAddress looks for the real client in the unread fields.
// That is slow, so it looks at the first lines and then at a sample.
func (p *templateParser) findUnreadAddress(r *Request) {
	const first, oneIn = 1000, 101
	if p.lines++; p.parser.unreadAddress != "" || p.lines > first && p.lines%oneIn != 0 {
		return
	}
	for _, i := range p.unread {
		for word := range strings.FieldsFuncSeq(p.values[i], func(c rune) bool { return !isAddressChar(c) }) {
			if !strings.ContainsAny(word, ".:") {
				continue
			}
			if addr, ok := clientip.Parse(word); ok && !addr.IsUnspecified() && addr.String() != r.Peer {
				p.parser.unreadAddress = p.fields[i].name
			}
		}
	}
}
