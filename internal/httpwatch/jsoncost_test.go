package httpwatch

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/fusebox/fusebox/internal/httpguard"
)

// scan returns the cost at a source, or -1, in a body that arrives in parts of a size.
func scan(source string, events bool, body []byte, size int) int64 {
	form := oneValue
	if events {
		form = eventStream
	}
	s := newCostScanner([]string{source}, form)
	for part := range slices.Chunk(body, size) {
		s.write(part)
		s.catchUp()
	}
	s.stop()
	if f := s.tallies[source].figure(); f.found {
		return f.cost
	}
	return -1
}

func zip(body []byte) []byte {
	var b bytes.Buffer
	w, _ := gzip.NewWriterLevel(&b, gzip.BestSpeed)
	w.Write(body)
	w.Close()
	return b.Bytes()
}

func TestACostIsFoundOnlyAtItsPath(t *testing.T) {
	for body, want := range map[string]int64{
		`{"a":{"n":5}}`:                          5,
		"\ufeff {\r\n\"a\" : {\"n\": 4.2}}":      5,
		`{"a":{"n":"5"}}`:                        5,
		`{"\u0061":{"n":5}}`:                     5,
		`{"a":{"n":1}}` + "\n" + `{"a":{"n":5}}`: 5,
		`{"a":{"n":1e30}}`:                       1 << 62,
		`{"a":{"n":-5}}`:                         -1,
		`{"a":{"n":{"n":5}}}`:                    -1,
		`{"b":{"a":{"n":5}}}`:                    -1,
		`{"a":[{"n":5}]}`:                        -1,
		`{"text":"\",\"a\":{\"n\":5}"}`:          -1,
		`{"a":{"n":5`:                            -1,
		`<html>`:                                 -1,
		`{"b":` + strings.Repeat("[", 1<<16):     -1,
		`{"b":` + strings.Repeat("9", 1<<18) + `,"a":{"n":5}}`: -1,
	} {
		for _, data := range [][]byte{[]byte(body), zip([]byte(body))} {
			if got := scan("json.a.n", false, data, 7); got != want {
				t.Errorf("%.40q: got %d, want %d", body, got, want)
			}
		}
	}
	if got := scan("json.a.1", false, []byte(`{"a":[4,5,6]}`), 1); got != 5 {
		t.Errorf("an array's element: got %d", got)
	}
}

func TestTheLastEventThatHasACostCounts(t *testing.T) {
	const stream = ": hello\n\nevent: usage\ndata: {\"n\":1}\n\ndata:{\"n\":\nid: 7\ndata: 5}\n\n: data: {\"n\":8}\n\ndata: {\"n\":null}\n\ndata: it's \"odd\n\ndata: [DONE]\n\n"
	for _, newline := range []string{"\n", "\r\n", "\r"} {
		body := []byte(strings.ReplaceAll(stream, "\n", newline))
		for _, data := range [][]byte{body, zip(body)} {
			if got := scan("json.n", true, data, 1); got != 5 {
				t.Errorf("with %q: got %d", newline, got)
			}
		}
	}
}

func TestNoTextHidesOrForgesACost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.SampledFrom([]rune("\\\"{}:n1\n\x00é😀u")), 0, 3*maxString, -1)
		want := rapid.Int64Range(0, 1<<40).Draw(t, "cost")
		body, _ := json.Marshal(map[string]any{"a": strings.Repeat(text.Draw(t, "before"), 9), "n": want, "z" + text.Draw(t, "key"): 1})
		events := rapid.Bool().Draw(t, "events")
		if events {
			body = slices.Concat([]byte("data: "), body, []byte("\n\n"))
		}
		if got := scan("json.n", events, body, rapid.IntRange(1, 500).Draw(t, "size")); got != want {
			t.Errorf("got %d in %s", got, body)
		}
	})
}

func TestALongBodyIsScannedInLittleMemory(t *testing.T) {
	body := []byte(`data: {"image":"` + strings.Repeat("x", 8<<20) + `","n":5}`)
	for events, body := range map[bool][]byte{true: body, false: body[len("data: "):]} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got := scan("json.n", events, body, httpguard.ChunkSize)
		if runtime.ReadMemStats(&after); got != 5 || after.TotalAlloc-before.TotalAlloc > 1<<20 {
			t.Errorf("got %d, with %d bytes allocated", got, after.TotalAlloc-before.TotalAlloc)
		}
	}
}

func TestAGzipBombIsNotInflatedToItsEnd(t *testing.T) {
	member := zip(bytes.Repeat([]byte("x"), 1<<20))
	bomb := bytes.NewReader(slices.Concat(zip([]byte(`"`)), bytes.Repeat(member, 1000)))
	(&costScanner{}).run(bomb)
	if read := int(bomb.Size()) - bomb.Len(); read > 2*len(member)*(maxInflation>>20) {
		t.Errorf("%d MiB were inflated", read/len(member))
	}
}
