package proxy

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"text/template"
	"time"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// givenRules returns the files that users start from: the starter, and every recipe.
func givenRules(t *testing.T) map[string]string {
	t.Helper()
	var starter strings.Builder
	settings := map[string]string{"Listen": "127.0.0.1:8080", "Upstream": "http://127.0.0.1:9000"}
	webtest.Must(t, template.Must(template.ParseFiles("../../cmd/fusebox/starter.yaml.tmpl")).Execute(&starter, settings))
	files := map[string]string{"starter": starter.String()}

	claim := regexp.MustCompile(`by: jwt\.\w+`)
	manual, err := os.ReadFile("../../docs/recipes.md")
	webtest.Must(t, err)
	for i, block := range regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(manual), -1) {
		// Visitors have an API key, which stands in for the claims of a token.
		files[fmt.Sprint("recipe ", i+1)] = claim.ReplaceAllString(block[1], "by: header.X-Api-Key")
	}
	if len(files) == 1 {
		t.Fatal("the manual has no recipes")
	}
	return files
}

// healthyApp has room for any load. It fails only for two broken URLs, and for one client's bad input.
func healthyApp(w http.ResponseWriter, r *http.Request) {
	io.Copy(io.Discard, r.Body)
	time.Sleep(time.Duration(len(r.URL.Path)) * time.Millisecond)
	switch path := r.URL.Path; {
	case strings.HasSuffix(path, "/pdf"), path == "/export", r.URL.RawQuery == "id=3000000000":
		w.WriteHeader(http.StatusInternalServerError)
	case strings.HasPrefix(path, "/status/"):
		status, _ := strconv.Atoi(strings.TrimPrefix(path, "/status/"))
		w.WriteHeader(status)
	case path == "/chat":
		streams(eventStream, anEvent, anEvent, anEvent)(w, r)
	case path == "/rows":
		streams("application/x-ndjson", "{}\n", "{}\n", "{}\n")(w, r)
	case path == "/download":
		w.Write(make([]byte, 100<<10))
	}
}

// A visit is one request, and the status that the app gives it.
type visit struct {
	client       int
	method, path string
	status       int
	slow         bool // its client takes seconds to send and to read
}

const visitors = 10

func healthyVisit(draw *rand.Rand) visit {
	client, refusal := 1+draw.IntN(visitors), []int{400, 401, 404, 422}[draw.IntN(4)]
	visits := []visit{
		{client, "GET", "/", 200, false},
		{client, "GET", fmt.Sprint("/orders/", draw.IntN(1000)), 200, false},
		{client, "GET", "/reviews/1", 200, false},
		{client, "POST", "/checkout", 200, false},
		{client, "GET", fmt.Sprint("/status/", refusal), refusal, false},
		{client, "POST", "/chat", 200, false},
		{client, "POST", "/rows", 200, false},
		{client, "PUT", "/upload", 200, true},
		{client, "GET", "/download", 200, true},
	}
	return visits[draw.IntN(len(visits))]
}

func failingVisits() map[string]func(*rand.Rand) visit {
	return map[string]func(*rand.Rand) visit{
		"bad input": func(draw *rand.Rand) visit {
			return visit{0, "GET", fmt.Sprint("/orders/", draw.IntN(1000), "?id=3000000000"), 500, false}
		},
		"broken URLs": func(draw *rand.Rand) visit {
			paths := []string{"/export", fmt.Sprint("/orders/", draw.IntN(1000), "/pdf")}
			return visit{1 + draw.IntN(visitors), "GET", paths[draw.IntN(2)], 500, false}
		},
	}
}

// A slowReader takes a second for each read.
type slowReader struct{ io.Reader }

func (r slowReader) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return r.Reader.Read(p)
}

// rejection makes the visit, and says what went wrong unless it got the app's own response or met a rate limit.
func (v visit) rejection(t *testing.T, client *http.Client) string {
	t.Helper()
	var body io.Reader = http.NoBody
	if v.slow && v.method == http.MethodPut {
		body = slowReader{strings.NewReader(strings.Repeat("x", 100<<10))}
	}
	req, _ := http.NewRequestWithContext(t.Context(), v.method, "http://127.0.0.1:8080"+v.path, body)
	req.Header.Set("X-Api-Key", strconv.Itoa(v.client))
	res, err := client.Do(req)
	if err != nil {
		return err.Error()
	}
	defer res.Body.Close()
	if v.slow {
		time.Sleep(3 * time.Second)
	}
	_, err = io.Copy(io.Discard, res.Body)
	reason := res.Header.Get(httpguard.ReasonHeader)
	if reason == string(httpguard.Limited) || err == nil && reason == "" && res.StatusCode == v.status {
		return ""
	}
	return fmt.Sprintf("%d %s, %v", res.StatusCode, reason, err)
}

func TestTheStarterAndEveryRecipeRejectNothingThatTheAppWouldServe(t *testing.T) {
	for name, rules := range givenRules(t) {
		for kind, failing := range failingVisits() {
			t.Run(name+"/"+kind, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					network := serveHealthyApp(t, rules)
					var clients []*http.Client
					for i := range 1 + visitors {
						clients = append(clients, network.Client(t, fmt.Sprint("192.0.2.", 1+i)))
					}
					draw := rand.New(rand.NewPCG(uint64(len(rules)), uint64(len(kind))))
					var visits sync.WaitGroup
					defer visits.Wait()
					for i := range 500 {
						time.Sleep(time.Duration(draw.ExpFloat64() * float64(60*time.Millisecond)))
						v := healthyVisit(draw)
						if i > 50 && draw.Float64() < 0.6 {
							v = failing(draw)
						}
						visits.Go(func() {
							if got := v.rejection(t, clients[v.client]); got != "" && !httpguard.Failed(v.status) {
								t.Errorf("request %d, %+v: %s", i, v, got)
							}
						})
					}
				})
			})
		}
	}
}

// serveHealthyApp starts a proxy in memory, with the app at the addresses that the manual uses.
func serveHealthyApp(t *testing.T, rules string) *webtest.Network {
	t.Helper()
	network := new(webtest.Network)
	network.Serve(t, "127.0.0.1:9000", http.HandlerFunc(healthyApp))
	network.Serve(t, "127.0.0.1:9001", http.HandlerFunc(healthyApp))
	file := parse(t, "%s", rules)
	file.Proxy.JWT = nil // its keys would be fetched from outside this network
	serveInMemory(t, network, file)
	return network
}
