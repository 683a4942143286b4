package accesslog

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

const (
	stamp        = `[10/Nov/2027:23:50:00 +0800]`
	combinedLine = `192.0.2.1 - - ` + stamp + ` "GET /a?k=1 HTTP/1.1" 200 5 "-" "curl/8"`
	caddyLine    = `{"level":"info","ts":1825861802.5,"logger":"http.log.access","msg":"handled request","request":{"remote_ip":"192.0.2.1","remote_port":"4","client_ip":"192.0.2.1","proto":"HTTP/2.0","method":"GET","host":"shop.example","uri":"/a?k=1","headers":{"X-Api-Key":["one","two"],"Authorization":["REDACTED"],"Cookie":["a=b; sid=s1"]}},"duration":2.5,"status":200}`
	traefikLine  = `{"ClientAddr":"192.0.2.1:4","ClientHost":"192.0.2.1","Duration":2500000000,"RequestHost":"shop.example","RequestMethod":"GET","RequestPath":"/a?k=1","StartUTC":"2027-11-10T15:50:00Z","level":"info","msg":"","request_X-Api-Key":"one","request_Authorization":"REDACTED","time":"2027-11-10T15:50:02Z"}`
	fuseboxLine  = `{"fusebox":1,"time":"2027-11-10T15:50:00Z","ip":"192.0.2.1","method":"GET","host":"shop.example","path":"/a","status":200,"outcome":"passed","labels":{"header.X-API-Key":"fp:7692c3ad3540bb80","cookie.sid":""}}`
)

func saleStart() time.Time { return time.Date(2027, 11, 10, 15, 50, 0, 0, time.UTC) }

func lineAt(second int, name string) string {
	return fmt.Sprintf("192.0.2.1 - - [%s] \"GET /%s HTTP/1.1\" 200 5\n", saleStart().Add(time.Duration(second)*time.Second).Format(commonTime), name)
}

type merged struct {
	*Merger
	requests []*Request
	first    Summary
}

func readAll(span time.Duration, labels []string, logs ...string) (m merged, err error) {
	readers := make([]*Reader, len(logs))
	for i, text := range logs {
		if readers[i], err = NewReader("log", strings.NewReader(text), labels, nil); err != nil {
			return m, err
		}
	}
	m.Merger, err = Merge(readers, span)
	for err == nil {
		var r *Request
		if r, err = m.Next(); err == nil {
			m.requests = append(m.requests, r)
		}
	}
	if m.first = readers[0].Summary; errors.Is(err, io.EOF) {
		err = nil
	}
	return m, err
}

func mustRead(t *testing.T, labels []string, logs ...string) merged {
	t.Helper()
	m, err := readAll(time.Minute, labels, logs...)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func zipped(text string) string {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	io.WriteString(w, text)
	w.Close()
	return out.String()
}

func TestEachFormatGivesTheRequest(t *testing.T) {
	const get = ` "GET /a HTTP/1.1" 200 5`
	for line, want := range map[string]string{
		combinedLine:                   "combined||192.0.2.1|GET||/a?k=1",
		caddyLine:                      "caddy||192.0.2.1|GET|shop.example|/a?k=1",
		traefikLine:                    "traefik||192.0.2.1|GET|shop.example|/a?k=1",
		fuseboxLine:                    "fusebox||192.0.2.1|GET|shop.example|/a",
		`192.0.2.1 - - ` + stamp + get: "common||192.0.2.1|GET||/a",
		`192.0.2.1 - - ` + stamp + get + ` "-" "cut of`:                        "combined||192.0.2.1|GET||/a",
		`192.0.2.1 - Ann Lee ` + stamp + get:                                   "common||192.0.2.1|GET||/a",
		`2001:DB8::0:1 - - ` + stamp + get:                                     "common||2001:db8::1|GET||/a",
		`pc.example - - ` + stamp + get:                                        "common||pc.example|GET||/a",
		`unix: - - ` + stamp + get:                                             "common|||GET||/a",
		`shop.example:443 192.0.2.1 - - ` + stamp + get:                        "common||192.0.2.1|GET|shop.example:443|/a",
		`192.0.2.1, 10.0.0.1 - - ` + stamp + get:                               "common|192.0.2.1|10.0.0.1|GET||/a",
		`10.0.0.1 - - ` + stamp + get + ` "-" "-" "192.0.2.1"`:                 "combined|192.0.2.1|10.0.0.1|GET||/a",
		`Nov 10 23:50:00 web nginx[7]: 192.0.2.1 - - ` + stamp + get:           "common||192.0.2.1|GET||/a",
		`192.0.2.1 - - [2027-11-10T23:50:00+08:00]` + get:                      "common||192.0.2.1|GET||/a",
		`192.0.2.1 - - ` + stamp + ` "GET /a \"b\"\x5C HTTP/1.0" 400 0`:        `common||192.0.2.1|GET||/a "b"\`,
		`192.0.2.1 - - ` + stamp + ` "-" 408 0`:                                "common||192.0.2.1|||",
		`192.0.2.1 - - ` + stamp + ` "\x16\x03 \x01" 400 0`:                    "common||192.0.2.1|||",
		strings.Replace(traefikLine, `"192.0.2.1"`, `"10.0.0.9, 10.0.0.1"`, 1): "traefik|10.0.0.9|10.0.0.1|GET|shop.example|/a?k=1",
	} {
		r := mustRead(t, nil, line).requests[0]
		got := strings.Join([]string{string(r.format), r.ForwardedFor, r.Peer, r.Method, r.Host, r.Target}, "|")
		if got != want || r.Time != saleStart().UnixNano() {
			t.Errorf("%s\ngot  %s at %v\nwant %s", line, got, time.Unix(0, r.Time).UTC(), want)
		}
	}
}

func TestCaddysTimeIsMovedBackToTheArrival(t *testing.T) {
	for _, ts := range []string{`1825861802500.0`, `"1825861802.5"`, `1825861802500000000`, `"2027-11-10T15:50:02.500Z"`, `"2027-11-10T23:50:02.500+0800"`, `"2027/11/10 15:50:02.500"`} {
		for _, duration := range []string{`2.5`, `"2.5s"`, `2500000000`} {
			line := strings.NewReplacer("1825861802.5", ts, `"duration":2.5`, `"duration":`+duration).Replace(caddyLine)
			if got := mustRead(t, nil, line).requests[0].Time; got != saleStart().UnixNano() {
				t.Errorf("ts %s, duration %s: got %v", ts, duration, time.Unix(0, got).UTC())
			}
		}
	}
}

func TestALabelIsKnownOnlyWhereTheLogRecordsIt(t *testing.T) {
	fp := func(text string) string { return fingerprint.Of(text).String() }
	labels := []string{"header.x-api-key", "header.Authorization", "header.User-Agent", "cookie.sid", "query.k", "user"}
	bare := `{"ts":1825861799,"request":{"remote_ip":"192.0.2.1","method":"GET","uri":"/","headers":{}}}` + "\n"
	for _, c := range []struct {
		log  string
		want []string
	}{
		{combinedLine, []string{"?", "?", fp("curl/8"), "?", fp("1"), "?"}},
		{caddyLine, []string{fp("one"), "?", "?", fp("s1"), fp("1"), "?"}},
		{traefikLine, []string{fp("one"), "?", "?", "?", fp("1"), "?"}},
		{fuseboxLine, []string{fp("one"), "?", "?", "", "?", "?"}},
		{bare, []string{"?", "?", "?", "?", "?", "?"}},
		{bare + caddyLine, []string{"", "?", "?", "", "", "?"}},
	} {
		var got []string
		for _, v := range mustRead(t, labels, c.log).requests[0].Labels {
			if !v.Known {
				v.Text += "?"
			}
			got = append(got, v.Text)
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s\ngot  %q\nwant %q", c.log, got, c.want)
		}
	}
}

func TestWaysOfSavingALogGiveTheSameRequests(t *testing.T) {
	plain := combinedLine + "\n" + caddyLine + "\n"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	want := mustRead(t, nil, plain)
	for name, text := range map[string]string{
		"CRLF":                strings.ReplaceAll(plain, "\n", "\r\n"),
		"marks of two files":  "\ufeff" + combinedLine + "\n\ufeff" + caddyLine,
		"blanks and indents":  "\n  " + strings.ReplaceAll(plain, "\n", " \n\n\t"),
		"truncated under use": "\x00\x00\x00" + plain,
		"UTF-16":              utf16,
		"gzip":                zipped(plain),
		"two gzips joined":    zipped(combinedLine+"\n") + zipped(caddyLine),
	} {
		if got := mustRead(t, nil, text); !reflect.DeepEqual(got.requests, want.requests) || !reflect.DeepEqual(got.first, want.first) {
			t.Errorf("%s: got %d requests and %+v", name, len(got.requests), got.first)
		}
	}
}

func TestSkippedLinesAreCountedAndTheFirstNamed(t *testing.T) {
	padded := func(size int) string { return combinedLine + strings.Repeat("x", size-len(combinedLine)) + "\n" }
	caddyError := strings.Replace(caddyLine, "http.log.access", "http.log.error", 1)
	m := mustRead(t, nil, padded(maxLine)+padded(maxLine+1)+padded(3*maxLine)+caddyError+"\n"+strings.Repeat("{oops\n", 6)+lineAt(0, "last"))
	if len(m.requests) != 2 || fmt.Sprint(m.first.TooLong, m.first.Unreadable) != "{2 [2 3]} {7 [4 5 6 7 8]}" {
		t.Errorf("got %d requests and %+v", len(m.requests), m.first)
	}
}

type endless byte

func (e endless) Read(p []byte) (int, error) {
	return copy(p, bytes.Repeat([]byte{byte(e)}, len(p))), nil
}

func TestInputInNoKnownFormatIsRefusedWithoutReadingItAll(t *testing.T) {
	for name, in := range map[string]io.Reader{
		"short":          strings.NewReader("time,ip\n1,2\n"),
		"long":           io.MultiReader(strings.NewReader(strings.Repeat(`{"msg":"hi"}`+"\n", 100_000)), iotest.ErrReader(io.ErrClosedPipe)),
		"without an end": endless('x'),
	} {
		r, err := NewReader(name, in, nil, nil)
		if err == nil {
			_, err = r.Next()
		}
		if !errors.Is(err, errFormat) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestLinesEndedByCarriageReturnsAloneAreRefusedWithTheCause(t *testing.T) {
	if _, err := readAll(0, nil, combinedLine+"\r"+combinedLine+"\r"); err == nil || !strings.Contains(err.Error(), "carriage return") {
		t.Errorf("got %v", err)
	}
}

func TestAGzipFileWithoutItsEndGivesWhatItHas(t *testing.T) {
	whole := zipped(lineAt(0, "a") + lineAt(1, "b"))
	if m := mustRead(t, nil, whole[:len(whole)-4]); len(m.requests) != 2 || !m.first.CutShort {
		t.Errorf("got %d requests and %+v", len(m.requests), m.first)
	}
	if _, err := readAll(0, nil, whole[:len(whole)-1]+"\xff"); !errors.Is(err, gzip.ErrChecksum) {
		t.Errorf("a damaged file gave %v", err)
	}
}

func TestLogsWithinTheSpanMergeAsIfSorted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		span := rapid.IntRange(0, 20).Draw(t, "span")
		logs := make([]string, rapid.IntRange(1, 3).Draw(t, "logs"))
		var want, got []int64
		for i := range logs {
			now := 0
			for range rapid.IntRange(0, 50).Draw(t, "lines") {
				now += rapid.IntRange(0, 8).Draw(t, "gap")
				second := now - rapid.IntRange(0, span).Draw(t, "delay")
				logs[i] += lineAt(second, "")
				want = append(want, saleStart().Add(time.Duration(second)*time.Second).UnixNano())
			}
		}
		m, err := readAll(time.Duration(span)*time.Second, nil, logs...)
		for _, r := range m.requests {
			got = append(got, r.Time)
		}
		if slices.Sort(want); err != nil || m.Late != 0 || !slices.Equal(got, want) {
			t.Fatalf("got %v, %d late, %v", got, m.Late, err)
		}
	})
}

func TestStragglersAreCountedAndAFarFutureLineMakesNone(t *testing.T) {
	m := mustRead(t, nil, lineAt(0, "a")+lineAt(9e6, "z")+lineAt(20, "c")+lineAt(10, "b")+lineAt(200, "d"))
	var order string
	for _, r := range m.requests {
		order += r.Target
	}
	if order != "/a/b/c/d/z" || m.Late != 0 {
		t.Errorf("got %s and %d late", order, m.Late)
	}
	m = mustRead(t, nil, lineAt(100, "a")+lineAt(200, "b")+lineAt(20, "late"))
	if len(m.requests) != 2 || m.Late != 1 || m.Lateness != 3*time.Minute {
		t.Errorf("got %d requests, and %d late by %s", len(m.requests), m.Late, m.Lateness)
	}
}

func FuzzLine(f *testing.F) {
	for _, line := range []string{combinedLine, caddyLine, traefikLine, fuseboxLine, `{"ts":"inf","request":{"method":"GET"}}`, `h:1 1.2.3.4, [::1]:5 - a b ` + stamp + ` "\x00\" \777" 1 "\`} {
		f.Add(line)
	}
	for line := range gatewayLines() {
		f.Add(line)
	}
	labels := []string{"header.User-Agent", "header.Host", "cookie.sid", "query.k", "user"}
	f.Fuzz(func(t *testing.T, line string) {
		r := new(Request)
		if _, ok := newParser(labels, nil).parse(line, r); !ok {
			return
		}
		if r.Time <= 0 || len(r.Labels) != len(labels) || r.format == "" || r.dropped < 0 {
			t.Fatalf("got %+v", r)
		}
		for _, v := range r.Labels {
			if _, hidden := fingerprint.Parse(v.Text); v.Text != "" && (!v.Known || !hidden && r.format != Fusebox) {
				t.Fatalf("got the label %+v", v)
			}
		}
	})
}
