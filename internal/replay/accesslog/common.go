package accesslog

import (
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fusebox/fusebox/internal/clientip"
)

// common reads a line of Apache or nginx:
//
//	[VHOST] CLIENT IDENT USER [TIME] "REQUEST" STATUS BYTES ["REFERER" "USER-AGENT" ["X-FORWARDED-FOR"]]
//
// A line that is cut off after its request is still of use.
func (p *parser) common(text string, r *Request) bool {
	if strings.HasPrefix(text, "{") { // JSON may hold such a line in a string, with other escapes
		return false
	}
	head, rest, found := strings.Cut(text, `] `)
	for found && !strings.HasPrefix(strings.TrimLeft(rest, " "), `"`) { // a prefix, such as syslog's, had brackets too
		head, rest, found = strings.Cut(rest, `] `)
	}
	bracket := strings.LastIndexByte(head, '[')
	if !found || bracket < 0 || !r.setTime(p.time(head[bracket+1:])) || !r.setOrigin(head[:bracket]) {
		return false
	}
	request, rest, whole := cutQuoted(rest)
	if !whole {
		return false
	}
	r.setRequestLine(request)
	status, afterStatus, _ := strings.Cut(strings.TrimLeft(rest, " "), " ")
	r.Status, _ = strconv.Atoi(status) // zero if the line has none
	if _, more, _ := strings.Cut(strings.TrimLeft(afterStatus, " "), " "); more != "" && !strings.HasPrefix(strings.TrimLeft(more, " "), `"`) {
		r.caveats |= IgnoredFields
	}

	r.format = Common
	referer, rest, hasReferer := cutQuoted(rest)
	agent, rest, hasAgent := cutQuoted(rest)
	if hasReferer {
		r.format = Combined
	}
	if hasReferer && !hasAgent && endsInAddress(referer) {
		r.caveats |= IgnoredFields
	}
	r.setTail(rest)
	r.setLabels(p.labels, func(name string) Value {
		switch {
		case name == "Referer" && hasReferer:
			return logged(undash(referer))
		case name == "User-Agent" && hasAgent:
			return logged(undash(agent))
		}
		return Value{}
	})
	return true
}

// setTail reads what follows the user agent. nginx's stock configuration puts X-Forwarded-For there.
func (r *Request) setTail(tail string) {
	if strings.HasPrefix(tail, ` "`) && r.ForwardedFor == "" {
		if hops, rest, _ := cutQuoted(tail); undash(hops) == "" {
			tail = rest
		} else if endsInAddress(hops) {
			r.ForwardedFor, tail = hops, rest
			r.caveats |= UnnamedForwardedFor
		}
	}
	if tail != "" {
		r.caveats |= IgnoredFields
	}
}

func undash(field string) string {
	if field == "-" {
		return ""
	}
	return field
}

// setOrigin reads what comes before the time. A user's name may hold spaces,
// and a virtual host, earlier hops or a collector's prefix may come first.
func (r *Request) setOrigin(head string) bool {
	if client, anonymous := strings.CutSuffix(head, " - - "); anonymous && client != "" && strings.IndexByte(client, ' ') < 0 && strings.IndexByte(client, '\t') < 0 {
		r.setClient(client) // nearly every line is like this, and splitting it is slow
		return true
	}
	fields := slices.AppendSeq(make([]string, 0, 8), strings.FieldsSeq(head))
	const identAndUser = 2
	client := len(fields) - identAndUser - 1
	if client == 0 {
		r.setClient(fields[0])
		r.noteAddresses(fields[1:])
		return true
	}
	for ; client >= 0; client-- {
		if _, ok := clientip.Parse(fields[client]); ok || client == 1 && isVirtualHost(fields[0]) && fields[2] == "-" {
			break
		}
	}
	if client < 0 {
		return false
	}
	first := client
	for first > 0 && strings.HasSuffix(fields[first-1], ",") {
		first--
	}
	r.setClient(strings.Join(fields[first:client+1], ""))
	r.noteAddresses(fields[:first])
	r.noteAddresses(fields[client+1:])
	if first == 1 && strings.Contains(fields[0], ".") || first > 0 && isVirtualHost(fields[first-1]) {
		r.Host = fields[first-1]
	}
	return true
}

// noteAddresses marks a line in which another field than the client's holds an address.
func (r *Request) noteAddresses(fields []string) {
	for _, field := range fields {
		if field != "-" && endsInAddress(strings.Trim(field, "(),")) {
			r.caveats |= IgnoredFields
		}
	}
}

// isVirtualHost recognises Apache's NAME:PORT.
func isVirtualHost(field string) bool {
	name, port, _ := strings.Cut(field, ":")
	return name != "" && port != "" && strings.Trim(port, "0123456789") == ""
}

func (r *Request) setRequestLine(line string) {
	method, target, _ := strings.Cut(line, " ")
	if space := strings.LastIndexByte(target, ' '); space >= 0 && strings.HasPrefix(target[space+1:], "HTTP/") {
		target = target[:space]
	}
	if target != "" && !strings.ContainsFunc(method, func(c rune) bool { return c <= ' ' || c > '~' }) {
		r.Method, r.Target = method, strings.TrimSpace(target)
	}
}

// cutQuoted returns the next quoted field, and whether it has its closing quote.
func cutQuoted(text string) (field, rest string, whole bool) {
	text = text[strings.IndexByte(text, '"')+1:]
	end := strings.IndexByte(text, '"')
	if end < 0 {
		return "", "", false
	}
	if strings.IndexByte(text[:end], '\\') < 0 {
		return text[:end], text[end+1:], true
	}
	field, rest = unescape(text)
	rest, whole = strings.CutPrefix(rest, `"`)
	return field, rest, whole
}

// unescape decodes text up to its first unescaped quote. Apache and nginx escape as Go does: \", \\, \t, \xHH and \u00HH.
func unescape(text string) (value, rest string) {
	var plain []byte
	for text != "" && text[0] != '"' {
		if text[0] == '\\' {
			if c, multibyte, tail, err := strconv.UnquoteChar(text, '"'); err == nil {
				if text = tail; multibyte {
					plain = utf8.AppendRune(plain, c)
				} else {
					plain = append(plain, byte(c))
				}
				continue
			}
			if strings.HasPrefix(text, `\/`) { // JSON allows it
				text = text[1:]
			}
		}
		plain, text = append(plain, text[0]), text[1:]
	}
	return string(plain), text
}
