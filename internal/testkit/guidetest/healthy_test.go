package guidetest

import (
	"cmp"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const badQuery = "id=3000000000"

// healthyApp has room for any load. It fails only for two broken URLs, and for one client's bad input.
func healthyApp(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	time.Sleep(time.Duration(len(r.URL.Path)) * time.Millisecond)
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/pdf"), path == "/export", r.URL.RawQuery == badQuery:
		w.WriteHeader(http.StatusInternalServerError)
	case strings.HasPrefix(path, "/status/"):
		status, _ := strconv.Atoi(strings.TrimPrefix(path, "/status/"))
		w.WriteHeader(status)
	case path == "/login" && !strings.Contains(string(body), rightPassword):
		w.WriteHeader(http.StatusUnauthorized)
	case path == chatPath && strings.Contains(string(body), `"stream"`):
		stream(w, "text/event-stream", "data: {\"choices\": [{}]}\n\n", "data: "+chatUsage+"\n\n", "data: [DONE]\n\n")
	case path == chatPath:
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, chatUsage)
	case path == "/chat":
		stream(w, "text/event-stream", "data: a\n\n", "data: b\n\n", "data: c\n\n")
	case path == "/rows":
		stream(w, "application/x-ndjson", "{}\n", "{}\n", "{}\n")
	case path == "/download":
		w.Write(make([]byte, 100<<10))
	default:
		io.WriteString(w, "the app")
	}
}

// stream sends a header, and then a part each second.
func stream(w http.ResponseWriter, contentType string, parts ...string) {
	w.Header().Set("Content-Type", contentType)
	for _, part := range parts {
		w.(http.Flusher).Flush()
		time.Sleep(time.Second)
		io.WriteString(w, part)
	}
}

// A visit is one request, and the status that the app gives it.
type visit struct {
	client       int
	method, path string
	status       int
	slow         bool // its client takes seconds to send and to read
	body         string
	headers      []string
	pause        time.Duration // the mean time before it
}

const visitors = 10

func websiteVisit(draw *rand.Rand) visit {
	refusal := []int{400, 401, 404, 422}[draw.IntN(4)]
	visits := []visit{
		{method: "GET", path: "/", status: 200},
		{method: "GET", path: "/healthz", status: 200},
		{method: "GET", path: fmt.Sprint("/orders/", draw.IntN(1000)), status: 200},
		{method: "GET", path: "/reviews/1", status: 200},
		{method: "GET", path: "/recommendations/1", status: 200},
		{method: "GET", path: "/prefetch/1", status: 200},
		{method: "POST", path: "/pay", status: 200},
		{method: "GET", path: fmt.Sprint("/status/", refusal), status: refusal},
		{method: "POST", path: "/chat", status: 200},
		{method: "POST", path: "/rows", status: 200},
		{method: "PUT", path: "/upload", status: 200, slow: true, body: strings.Repeat("x", 100<<10)},
		{method: "GET", path: "/download", status: 200, slow: true},
	}
	v := visits[draw.IntN(len(visits))]
	v.client = 1 + draw.IntN(visitors)
	return v
}

// failingVisits are those that a healthy app fails. The others must not suffer for them.
func failingVisits() map[string]func(*rand.Rand) visit {
	return map[string]func(*rand.Rand) visit{
		"bad input": func(draw *rand.Rand) visit {
			return visit{method: "GET", path: fmt.Sprint("/orders/", draw.IntN(1000), "?", badQuery), status: 500}
		},
		"broken URLs": func(draw *rand.Rand) visit {
			paths := []string{"/export", fmt.Sprint("/orders/", draw.IntN(1000), "/pdf")}
			return visit{client: 1 + draw.IntN(visitors), method: "GET", path: paths[draw.IntN(2)], status: 500}
		},
	}
}

// users turn a website's visit into one by the users that a recipe is for.
type users func(*site, *visit)

func fewCallers(_ *site, v *visit) { v.pause = 500 * time.Millisecond }

func keyHolders(_ *site, v *visit) { v.headers = []string{fmt.Sprint("X-API-Key: key-", v.client)} }

func tokenHolders(s *site, v *visit) {
	v.headers = []string{s.issuer.Header(s.t, jwttest.Claims{"sub": strconv.Itoa(v.client)})}
}

// peopleWhoLogIn do so all the time, and mistype one password in twenty.
func peopleWhoLogIn(s *site, v *visit) {
	if v.method != http.MethodPost {
		return
	}
	password := rightPassword
	if s.draw.IntN(20) == 0 {
		password, v.status = "typo", http.StatusUnauthorized
	}
	v.path, v.body, v.headers = "/login", login(v.client, password), []string{"Content-Type: application/json"}
}

func chatUsers(s *site, v *visit) {
	body := []string{`{"model": "m"}`, `{"model": "m", "stream": true}`}[s.draw.IntN(2)]
	headers := []string{"Content-Type: application/json", acmeBearer}
	*v = visit{client: v.client, method: "POST", path: chatPath, status: 200, body: body, headers: headers}
}

// A slowReader takes a second for each read.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return r.Reader.Read(p)
}

func (s *site) visit(v visit) webtest.Result {
	var body io.Reader = strings.NewReader(v.body)
	if v.slow && v.body != "" {
		body = slowReader{body}
	}
	req, _ := http.NewRequestWithContext(s.t.Context(), v.method, "http://"+proxyAddress+v.path, body)
	for _, header := range v.headers {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Set(name, value)
	}
	res, err := s.client(v.client).Do(req) //nolint:bodyclose // Read closes it
	if v.slow {
		time.Sleep(3 * time.Second)
	}
	return webtest.Read(res, err)
}

// wantHealthy makes 500 visits, the later ones among many that fail. Each must get the app's own response, unless the app fails it.
func (s *site) wantHealthy(r recipe, failing func(*rand.Rand) visit) {
	var visits sync.WaitGroup
	defer visits.Wait()
	for i := range 500 {
		v := websiteVisit(s.draw)
		if i > 100 && s.draw.Float64() < 0.6 {
			v = failing(s.draw)
		}
		if r.users != nil {
			r.users(s, &v)
		}
		time.Sleep(time.Duration(s.draw.ExpFloat64() * float64(cmp.Or(v.pause, 60*time.Millisecond))))
		visits.Go(func() {
			if got := outcome(s.visit(v)); got != strconv.Itoa(v.status) && !httpguard.Failed(v.status) {
				s.t.Errorf("request %d, %s %s from client %d: %s", i, v.method, v.path, v.client, got)
			}
		})
	}
}
