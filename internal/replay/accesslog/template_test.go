package accesslog

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	envoyLine   = `[2027-11-10T15:50:00.000Z] "GET /a?k=1 HTTP/2" 201 - 0 5 12 11 "198.51.100.9,192.0.2.1" "curl/8" "4f1c" "shop.example" "10.0.2.1:80"`
	istioLine   = `[2027-11-10T15:50:00.000Z] "GET /a?k=1 HTTP/1.1" 201 - via_upstream - "-" 0 5 12 11 "-" "curl/8" "4f1c" "shop.example" "10.0.2.1:80" inbound|80|| 127.0.0.6:41000 10.0.2.1:80 192.0.2.1:5000 - default`
	haproxyLine = `192.0.2.1:5000 [10/Nov/2027:15:50:00.000] web~ shop/one 0/0/1/2/3 201 80 - - ---- 1/1/0/0/0 0/0 "GET /a?k=1 HTTP/1.1"`
	albLine     = `h2 2027-11-10T15:50:02.500000Z app/shop/0a1b 192.0.2.1:5000 10.0.2.1:80 0.000 2.500 0.000 201 200 30 80 "GET https://shop.example:443/a?k=1 HTTP/2.0" "curl/8" TLS_AES_128_GCM_SHA256 TLSv1.3 arn:aws:elasticloadbalancing:eu-west-1:1:targetgroup/shop/2c "Root=1-6a-7b" "shop.example" "session-reused" 0 2027-11-10T15:50:00.000000Z "forward" "-" "-" "10.0.2.1:80" "200" "-" "-" TID_9d`
	nginxLine   = `{"time_iso8601": "2027-11-10T23:50:00+08:00", "remote_addr": "192.0.2.1", "request": "GET /a?k=1 HTTP/1.1", "status": 201, "host": "shop.example"}`
)

func describe(r *Request) string {
	return fmt.Sprintf("%s|%s|%s|%s|%s|%s|%d|%s", r.format, r.ForwardedFor, r.Peer, r.Method, r.Host, r.Target, r.Status, time.Unix(0, r.Time).Sub(saleStart()))
}

// gatewayLines gives some lines, and how describe shows each.
func gatewayLines() map[string]string {
	with := func(line string, changes ...string) string { return strings.NewReplacer(changes...).Replace(line) }
	return map[string]string{
		envoyLine:   "envoy|198.51.100.9|192.0.2.1|GET|shop.example|/a?k=1|201|0s",
		istioLine:   "istio||192.0.2.1|GET|shop.example|/a?k=1|201|0s",
		haproxyLine: "haproxy||192.0.2.1|GET||/a?k=1|201|0s",
		albLine:     "alb||192.0.2.1|GET|shop.example:443|/a?k=1|201|0s",
		nginxLine:   "nginx-json||192.0.2.1|GET|shop.example|/a?k=1|201|0s",

		with(envoyLine, "198.51.100.9,192.0.2.1", "-", "curl/8", `"odd\`):                             "envoy|||GET|shop.example|/a?k=1|201|0s",
		with(istioLine, "192.0.2.1", "[2001:db8::1]", `- "-" 0`, `- "TLS error: 268: bad" 0`):         "istio||2001:db8::1|GET|shop.example|/a?k=1|201|0s",
		with(istioLine, "GET /a?k=1 HTTP/1.1", "- - -", "201", "0", "shop.example", "-"):              "istio||192.0.2.1||||0|0s",
		with(haproxyLine, "192.0.2.1", "2001:db8::1", `0/0 "GET /a`, `0/0 {a b|c} {d} "GET /#C3#A9`):  "haproxy||2001:db8::1|GET||/%C3%A9?k=1|201|0s",
		with(haproxyLine, "192.0.2.1", "::ffff:192.0.2.1", "/a?", "https://h/a?") + " 0/0/0 h/TLS1.3": "haproxy||192.0.2.1|GET|h|/a?k=1|201|0s",
		with(haproxyLine, "GET /a?k=1 HTTP/1.1", "<BADREQ>", "201", "-1", ".000", ".250"):             "haproxy||192.0.2.1||||0|250ms",
		with(albLine, "192.0.2.1", "2001:db8::1", "10.0.2.1:80 0.000", "- -1", "201 200", "460 -"):    "alb||2001:db8::1|GET|shop.example:443|/a?k=1|460|0s",
		with(albLine, "192.0.2.1", "[2001:db8::1]", "curl/8", `a \"b\"`):                              "alb||2001:db8::1|GET|shop.example:443|/a?k=1|201|0s",

		with(nginxLine, `"shop.example"`, "null"):                             "nginx-json||192.0.2.1|GET||/a?k=1|201|0s",
		with(nginxLine, "shop.example", "null"):                               "nginx-json||192.0.2.1|GET|null|/a?k=1|201|0s",
		with(nginxLine, `"GET /a?k=1 HTTP/1.1"`, `"/a?k=1", "method": "GET"`): "nginx-json||192.0.2.1|GET|shop.example|/a?k=1|201|0s",

		`{"msec":1825861802.5,"request_time":"2.500","remote_addr":"10.0.0.1","http_x_forwarded_for":"192.0.2.1","method":"GET","uri":"\/a b","args":"k=1"}`: "nginx-json|192.0.2.1|10.0.0.1|GET||/a%20b?k=1|0|0s",
	}
}

func TestGatewaysFormatsAreRecognisedInAnyOrder(t *testing.T) {
	lines := gatewayLines()
	lines[combinedLine] = "combined||192.0.2.1|GET||/a?k=1|200|0s"
	lines[fuseboxLine] = "fusebox||192.0.2.1|GET|shop.example|/a|200|0s"
	p := newParser(nil, nil)
	for before := range lines {
		for line, want := range lines {
			p.parse(before, new(Request))
			r := new(Request)
			if _, ok := p.parse(line, r); !ok || describe(r) != want {
				t.Fatalf("%s\nafter %s\ngot  %s\nwant %s", line, before, describe(r), want)
			}
		}
	}
}

func TestFractionsOfASecondAreReadAsTheTimePackageReadsThem(t *testing.T) {
	p := newParser(nil, nil)
	for _, end := range []string{"00.5Z", "00.025Z", "00.000000001Z", "01.025Z", "01.1234567891Z", "01.5+08:00", "01Z", "01.Z", "01.5xZ", "61.5Z"} {
		stamp := "2027-11-10T15:50:" + end
		want, err := time.Parse(time.RFC3339, stamp)
		if got := p.time(stamp); new(Request).setTime(got) != (err == nil) || err == nil && !got.Equal(want) {
			t.Errorf("%s: got %v, want %v", stamp, got, want)
		}
	}
}

func TestAPrefixChangesNothing(t *testing.T) {
	named := `shop.example pc.example - - ` + stamp + ` "GET / HTTP/1.1" 200 5`
	for _, line := range []string{combinedLine, strings.Replace(named, " ", ":80 ", 1), caddyLine, traefikLine, fuseboxLine, envoyLine, istioLine, haproxyLine, albLine, nginxLine} {
		want := describe(mustRead(t, nil, line).requests[0])
		for prefix, container := range map[string]string{
			"web-1  | ": "web-1",
			"web-1 | 2027-11-10T15:50:09.123456789Z ":       "web-1",
			"\x1b[36mweb-1  | \x1b[0m":                      "web-1",
			"\x1b[33;1mweb_1  |\x1b[0m ":                    "web_1",
			"2027-11-10T15:50:09.123456789Z ":               "",
			"Nov 10 15:50:09 lb haproxy[7]: ":               "",
			"2027-11-10T15:50:09.123456+00:00 lb nginx: ":   "",
			"<134>1 2027-11-10T15:50:09Z lb haproxy 7 - - ": "",
			`<134>1 - lb nginx - - [a@1 b="c: \]"][d@1] `:   "",
			"lb-1  | <134>Nov 10 15:50:09 haproxy[7]: ":     "lb-1",
		} {
			m := mustRead(t, nil, prefix+line)
			if got := describe(m.requests[0]); got != want || strings.Join(m.first.Containers, ",") != container {
				t.Errorf("%q\ngot  %s from %q\nwant %s", prefix+line, got, m.first.Containers, want)
			}
		}
	}
}

func TestALineWhoseFieldsHaveSlippedIsNotRead(t *testing.T) {
	for _, line := range []string{
		strings.Replace(istioLine, "curl/8", `a" "b`, 1),
		strings.Replace(istioLine, "curl/8", `a" "b" "c" "d" e f g 203.0.113.9:1 h`, 1),
		strings.Replace(envoyLine, "curl/8", `a" "b`, 1),
		strings.Replace(haproxyLine, "192.0.2.1", "lb", 1),
		strings.Replace(albLine, "app/shop/0a1b ", "", 1),
		nginxLine[:len(nginxLine)-5],
	} {
		r := new(Request)
		if _, ok := newParser(nil, nil).parse(line, r); ok {
			t.Errorf("%s\ngave %s", line, describe(r))
		}
	}
}

func readBy(format, log string, labels ...string) (*Request, error) {
	template, err := ParseLogFormat(format)
	if err != nil {
		return nil, err
	}
	reader, err := NewReader("log", strings.NewReader(log), labels, template)
	if err != nil {
		return nil, err
	}
	return reader.Next()
}

func TestALogFormatMayBeGivenAsItStandsInTheConfiguration(t *testing.T) {
	const line = "192.0.2.1\t" + stamp + ` "GET /a HTTP/1.1" 200`
	for _, format := range []string{
		`$remote_addr\t[$time_local] "$request" $status`,
		" ${remote_addr}\t[$TIME_LOCAL] \"$request\" $status\r\n",
		`'$remote_addr\t[$time_local] ' '"$request" $status';`,
		`escape=json "$remote_addr\t[$time_local] \"$request\" $status"`,
		"\ufeff# The main log.\r\n\r\n  # It's in use.\r\nlog_format main '$remote_addr\\t[$time_local] \"$request\" $status';",
		"log_format  main escape=default\r\n '$remote_addr\\t' # who's there\r\n\t[$time_local] ' \"$request\" $status' ; # done",
	} {
		for _, prefix := range []string{"", "web-1  | "} {
			if r, err := readBy(format, prefix+line); err != nil || describe(r) != "custom||192.0.2.1|GET||/a|200|0s" {
				t.Errorf("%q: got %+v, %v", format, r, err)
			}
		}
	}
}

func TestALogFormatThatCannotWorkIsRefusedWithTheCause(t *testing.T) {
	for format, want := range map[string]string{
		``:                             "single quotes",
		` - [] ""`:                     "single quotes",
		`%h %l %u %t "%r"`:             "no variables",
		`$remote_addr "$request"`:      "no time",
		`$msec $request_uri`:           "no request",
		`$msec $request$status`:        "between $request and $status",
		"$msec\n$request":              "line break",
		`log_format a '$msec $request`: "not closed",
		`escape=xml '$msec $request'`:  "escape=xml is unknown",
		`$remote_addr - - [$time_local] "$request" $status $bytes` + "\t$more":    "next to $bytes",
		`$remote_addr - - [$time_local] "$request" $status $http_x_api_key`:       "next to $http_x_api_key",
		`$host - $remote_addr [$time_local] "$request" $a $b "$status" "$c" "$d"`: "next to $c",
		`$remote_addr - - [$time_local] "$request" $a $b "$c" "$status"`:          "next to $status",
	} {
		if _, err := readBy(format, combinedLine); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", format, err, want)
		}
	}
}

func TestALogFormatSaysWhichLabelsARequestLacked(t *testing.T) {
	r, err := readBy(`$msec "$request" $http_x_api_key $cookie_sid $arg_k $http_x_plan`, `1825861800 "GET / HTTP/1.1" one - a%20b -`,
		"header.x-api-key", "cookie.sid", "query.k", "header.X-Plan", "header.Other")
	if err != nil {
		t.Fatal(err)
	}
	known := func(text string) Value { return Value{Text: fingerprint.Of(text).String(), Known: true} }
	if want := []Value{known("one"), {Known: true}, known("a b"), {Known: true}, {}}; !slices.Equal(r.Labels, want) {
		t.Errorf("got %+v, want %+v", r.Labels, want)
	}
}

func TestHAProxysCapturedHeadersCanBeNamed(t *testing.T) {
	const format = `$remote_addr:$port [$time_local] $frontend $backend $timers $status $counters {$http_x_forwarded_for|$http_x_api_key} "$request"`
	r, err := readBy(format, "haproxy[7]: "+strings.Replace(haproxyLine, `"GET /a`, `{198.51.100.9|one} "GET /#22`, 1), "header.X-API-Key")
	if err != nil || describe(r) != "custom|198.51.100.9|192.0.2.1|GET||/%22?k=1|201|0s" || r.Labels[0].Text != fingerprint.Of("one").String() {
		t.Errorf("got %+v, %v", r, err)
	}
}

func FuzzLogFormat(f *testing.F) {
	f.Add(`$remote_addr:$remote_port $time_local $request $http_user_agent $status`, `::1:5 10/Nov/2027:23:50:00 +0800 GET / HTTP/1.1 a b 200`)
	f.Add(`escape=json '$msec "$request_method $host$uri" $a$b $http_cookie'`, `1825861800.5 "GET h/\"" x`)
	f.Fuzz(func(t *testing.T, format, line string) {
		if r, err := readBy(format, line, "cookie.sid"); err == nil && (r.Time <= 0 || len(r.Labels) != 1) {
			t.Fatalf("got %+v", r)
		}
	})
}
