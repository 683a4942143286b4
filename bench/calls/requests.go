package main

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/fusebox/fusebox/bench/internal/stacks"
	"github.com/fusebox/fusebox/fusehttp"
)

// These works time the middleware with a feature, and then the same request without it.

// A sample is a request that can be served again and again.
type sample struct {
	path   string
	header http.Header
	body   string // if set, it is posted as JSON
	reject bool
}

func (s sample) through(handler http.Handler) call {
	template := httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/"+s.path, nil)
	if s.header != nil {
		template.Header = s.header
	}
	if s.body != "" {
		template.Method = http.MethodPost
		template.ContentLength = int64(len(s.body))
		template.Header.Set("Content-Type", "application/json")
	}
	return func(int) bool {
		w, request := &statusWriter{header: http.Header{}, status: http.StatusOK}, *template
		if s.body != "" {
			request.Body = io.NopCloser(strings.NewReader(s.body))
		}
		handler.ServeHTTP(w, &request)
		return (w.status != http.StatusOK) == s.reject
	}
}

func withPolicy(policy string, next http.HandlerFunc) http.Handler {
	return fusehttp.Middleware(newBox("guards: {g: {"+policy+"}}").Guard("g"), nil)(next)
}

func withLimit(settings string, next http.HandlerFunc) http.Handler {
	box := newBox(fmt.Sprintf("{limits: {l: {rate: %d/s, %s}}, guards: {g: {limits: [l]}}}", plenty, settings))
	return fusehttp.Middleware(box.Guard("g"), nil)(next)
}

// waitingRoom is off-peak, when nobody waits.
func waitingRoom() []contender {
	const bulkhead = "bulkhead: {max: 100}"
	room := withPolicy(bulkhead+", waiting_room: {}", stacks.Hello)
	first := httptest.NewRecorder()
	room.ServeHTTP(first, httptest.NewRequestWithContext(context.Background(), http.MethodGet, "/", nil))
	cookie, err := http.ParseSetCookie(first.Header().Get("Set-Cookie"))
	check(err)
	returning := sample{header: http.Header{"Cookie": {cookie.Name + "=" + cookie.Value}}}
	return []contender{
		{"fusebox, with a cookie", returning.through(room)},
		{"fusebox, a new visitor", sample{}.through(room)},
		{"no room", returning.through(withPolicy(bulkhead, stacks.Hello))},
	}
}

// waitingRoomFull has a bulkhead whose only slot is taken, so every new visitor is told to wait.
func waitingRoomFull() []contender {
	full := func(policy string) call {
		g := newBox("guards: {g: {bulkhead: {max: 1, queue: 0}, " + policy + "}}").Guard("g")
		fill(g)
		return sample{reject: true}.through(fusehttp.Middleware(g, nil)(http.HandlerFunc(stacks.Hello)))
	}
	return []contender{{"fusebox", full("waiting_room: {}")}, {"no room", full("")}}
}

func baggage() []contender {
	const breaker = "breaker: {}"
	var sent http.Header
	keep := func(_ http.ResponseWriter, r *http.Request) { sent = r.Header }
	sample{}.through(withPolicy(breaker+", propagate: true", keep))(0)
	inheriting := withPolicy(breaker+", inherit_from: [192.0.2.0/24]", stacks.Hello) // the range of httptest's client
	return []contender{
		{"fusebox, inherit_from", sample{header: sent}.through(inheriting)},
		{"fusebox, propagate", sample{}.through(withPolicy(breaker+", propagate: true", stacks.Hello))},
		{"neither", sample{}.through(withPolicy(breaker, stacks.Hello))},
	}
}

func readAndReply(contentType, reply string) http.HandlerFunc {
	parts := bytes.SplitAfter([]byte(reply), []byte("\n\n"))
	return func(w http.ResponseWriter, r *http.Request) {
		_, err := io.Copy(io.Discard, r.Body)
		check(err)
		w.Header().Set("Content-Type", contentType)
		for _, part := range parts {
			_, err = w.Write(part)
			check(err)
		}
	}
}

func bodyLabel() []contender {
	login := sample{body: `{"user":"ann@shop.example","password":"correct horse battery staple","remember":true}`}
	hello := readAndReply("text/plain", "hello\n")
	return []contender{
		{"fusebox", login.through(withLimit("by: body.user, missing_key: refuse", hello))},
		{"by ip", login.through(withLimit("by: ip", hello))},
	}
}

// settleLLM has a prompt of 4 KB, and a reply of 100 words: whole, or each in an event of its own.
func settleLLM(stream bool) []contender {
	const (
		words = 100
		start = `{"id":"chatcmpl-7","created":1767225600,"model":"small",`
		usage = `"usage":{"prompt_tokens":800,"completion_tokens":100,"total_tokens":900}}`
		event = "data: " + start + `"choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}]}` + "\n\n"
	)
	const prompt = `{"model":"small","stream":%t,"messages":[{"role":"user","content":%q}]}`
	chat := sample{path: "v1/chat/completions", body: fmt.Sprintf(prompt, stream, strings.Repeat("word ", 800))}
	reply := readAndReply("application/json",
		start+`"choices":[{"index":0,"message":{"content":"`+strings.Repeat("word ", words)+`"}}],`+usage)
	if stream {
		reply = readAndReply("text/event-stream",
			strings.Repeat(event, words)+"data: "+start+`"choices":[],`+usage+"\n\ndata: [DONE]\n\n")
	}
	return []contender{
		{"fusebox", chat.through(withLimit("cost: 1000, settle: llm", reply))},
		{"a fixed cost", chat.through(withLimit("cost: 1000", reply))},
	}
}
