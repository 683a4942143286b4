package fusehttp_test

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/fusehttp"
	"github.com/fusebox/fusebox/internal/httpsend"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func defaultClient(t *testing.T, box *fusebox.Box) *http.Client {
	client := &http.Client{Transport: fusehttp.Transport(box.Guard("g"), nil)}
	t.Cleanup(client.CloseIdleConnections)
	return client
}

func TestNoPostFailsOrArrivesTwiceWhenNginxSendsGoaway(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	arrived := map[string]int{}
	app := webtest.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		mu.Lock()
		defer mu.Unlock()
		arrived[r.URL.RawQuery+string(body)]++
	})
	dir, err := os.MkdirTemp("", "nginx") // short enough for a socket's path
	webtest.Must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	socket, config := filepath.Join(dir, "s"), filepath.Join(dir, "nginx.conf")
	webtest.Must(t, os.WriteFile(config, fmt.Appendf(nil, `daemon off; master_process off; pid pid; error_log stderr crit; events {}
		http { access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
			server { listen unix:%s http2; keepalive_requests 100; location / { proxy_pass %s; } } }`, socket, app), 0o600))
	nginx := exec.CommandContext(t.Context(), testtool.Need(t, "nginx"), "-e", "stderr", "-p", dir, "-c", config)
	webtest.Must(t, nginx.Start())
	t.Cleanup(func() { nginx.Wait() })
	webtest.Eventually(t, "nginx listens", func() bool { _, err := os.Stat(socket); return err == nil })

	base := webtest.Client(t, true)
	base.Transport.(*http.Transport).DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	const callers, each = 20, 30
	box := guarded(t, fusebox.Policy{})
	client := clientOf(t, box, base)
	pooled := clientOf(t, box, &http.Client{Transport: httpsend.NewConnPool(base.Transport.(*http.Transport))}) // as the default Base
	defer pooled.CloseIdleConnections()
	var load sync.WaitGroup
	for caller := range callers {
		load.Go(func() {
			for i := range each {
				var body io.Reader = strings.NewReader(fmt.Sprint(caller, i))
				if caller%2 == 0 {
					body = &streamed{Reader: body}
				}
				if a := webtest.Do(client, "POST", "http://nginx.test", body); a.Err != nil || a.StatusCode != http.StatusOK {
					t.Errorf("got %d, %v", a.StatusCode, a.Err)
				}
			}
		})
		load.Go(func() {
			for i := range each {
				if a := webtest.Do(pooled, "POST", fmt.Sprintf("http://nginx.test/?%d-%d", caller, i), nil); a.Err != nil || a.StatusCode != http.StatusOK {
					t.Errorf("without a body: got %d, %v", a.StatusCode, a.Err)
				}
			}
		})
	}
	load.Wait()
	for body, n := range arrived {
		if n != 1 {
			t.Errorf("%q arrived %d times", body, n)
		}
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: 2 * callers * each})
}

// listen serves each connection with a function, and returns the URL.
func listen(t *testing.T, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	webtest.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer conn.Close()
				serve(conn)
			}()
		}
	}()
	return "http://" + listener.Addr().String()
}

func TestARefusedStreamIsResentABoundedNumberOfTimes(t *testing.T) {
	const refusedStream = 7
	var requests atomic.Int64
	url := listen(t, func(conn net.Conn) { resetEveryStream(conn, &requests, refusedStream) })
	box := guarded(t, fusebox.Policy{})
	if a := webtest.Do(clientOf(t, box, webtest.Client(t, true)), "POST", url, strings.NewReader("pay")); a.Err == nil || requests.Load() != 8 {
		t.Errorf("sent %d times, error %v", requests.Load(), a.Err)
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Failure: 1})
}

func TestAPostWithoutABodyIsResentOnlyIfItsStreamWasRefused(t *testing.T) {
	const protocolError, refusedStream = 1, 7
	for code, want := range map[byte]int64{protocolError: 1, refusedStream: 8} {
		var requests atomic.Int64
		url := listen(t, func(conn net.Conn) { resetEveryStream(conn, &requests, code) })
		box := guarded(t, fusebox.Policy{})
		client := clientOf(t, box, &http.Client{Transport: httpsend.NewConnPool(webtest.Client(t, true).Transport.(*http.Transport))})
		if a := webtest.Do(client, "POST", url, nil); a.Err == nil || requests.Load() != want {
			t.Errorf("reset with %d: sent %d times, error %v", code, requests.Load(), a.Err)
		}
		webtest.Do(client, "POST", url, nil, "Bad Name: a")
		webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Failure: 1, Neutral: 1})
		client.CloseIdleConnections()
	}
}

func TestAPostWithoutABodyThatTimesOutOverHTTP2IsNotRetried(t *testing.T) {
	t.Parallel()
	var requests atomic.Int64
	url := webtest.Serve(t, func(_ http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		<-r.Context().Done()
	})
	policy := retrying()
	policy.Timeout = brief
	client := clientOf(t, guarded(t, policy), &http.Client{Transport: httpsend.NewConnPool(webtest.Client(t, true).Transport.(*http.Transport))})
	defer client.CloseIdleConnections()
	if err := webtest.Do(client, "POST", url, nil).Err; !errors.Is(err, fusebox.ErrTimeout) || requests.Load() > 1 {
		t.Errorf("sent %d times, error %v", requests.Load(), err)
	}
}

// dropSecond answers a connection's first request, and closes it once it has read the second.
func dropSecond(arrived *atomic.Int64) func(net.Conn) {
	return func(conn net.Conn) {
		for r, i := bufio.NewReader(conn), 0; i < 2; i++ {
			request, err := http.ReadRequest(r)
			if err != nil {
				return
			}
			io.Copy(io.Discard, request.Body)
			if arrived.Add(1); i == 0 {
				io.WriteString(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
			}
		}
	}
}

func TestAResendOnAClosedConnectionIsChargedAndCounted(t *testing.T) {
	var arrived atomic.Int64
	url, box := listen(t, dropSecond(&arrived)), limited(t, fusebox.Limit{Rate: hourly(9)})
	client := defaultClient(t, box)
	for range 5 {
		webtest.Get(client, url).Want(t, 200, "")
	}
	if err := webtest.Get(client, url).Err; !errors.Is(err, fusebox.ErrLimited) || arrived.Load() != 9 {
		t.Errorf("%d requests arrived, and then: %v", arrived.Load(), err)
	}
	// On a loaded machine a connection may lie idle for long enough to excuse the server.
	if got := webtest.Status(box, "g").Outcomes; got.Success != 5 || got.Failure == 0 || got.Failure+got.Neutral != 4 {
		t.Errorf("%+v", got)
	}
}

func TestAConnectionThatFallsDueFailsNoRequest(t *testing.T) {
	t.Parallel()
	var arrived atomic.Int64
	url, box := listen(t, dropSecond(&arrived)), guarded(t, fusebox.Policy{})
	client := defaultClient(t, box)
	for round := range 2 {
		time.Sleep(time.Duration(round) * 2 * time.Second) // gunicorn's keep-alive, the shortest in common use
		webtest.Do(client, "POST", url, strings.NewReader("pay")).Want(t, 200, "")
		webtest.Get(client, url).Want(t, 200, "")
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: 4, Neutral: 1})
}

func TestAnEarlyResponseToAnUploadIsRead(t *testing.T) {
	t.Parallel()
	node := exec.CommandContext(t.Context(), testtool.Need(t, "node"), "-e", `
		const server = require("http").createServer((req, res) => res.writeHead(413, {Connection: "close"}).end("too large"))
		server.listen(0, "127.0.0.1", () => console.log("http://127.0.0.1:" + server.address().port))`)
	out, err := node.StdoutPipe()
	webtest.Must(t, errors.Join(err, node.Start()))
	t.Cleanup(func() { node.Wait() })
	var url string
	_, err = fmt.Fscan(out, &url)
	webtest.Must(t, err)

	const uploads = 60
	box := guarded(t, fusebox.Policy{})
	client := defaultClient(t, box)
	for range uploads {
		webtest.Do(client, "POST", url, io.LimitReader(webtest.Zeros{}, 20<<20)).Want(t, 413, "too large")
	}
	webtest.WaitForOutcomes(t, box, "g", fusebox.Outcomes{Success: uploads})
}

func TestTheDefaultBaseHasTheSettingsOfTheDefaultTransport(t *testing.T) {
	server := webtest.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.Proto) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	standard := http.DefaultTransport.(*http.Transport)
	defer func(old *tls.Config) { standard.TLSClientConfig = old }(standard.Clone().TLSClientConfig)
	standard.TLSClientConfig = server.Client().Transport.(*http.Transport).TLSClientConfig
	client := defaultClient(t, guarded(t, fusebox.Policy{}))
	webtest.Get(client, server.URL).Want(t, 200, "HTTP/2")
	webtest.Do(client, "POST", server.URL, strings.NewReader("pay")).Want(t, 200, "HTTP/2")
	webtest.Do(client, "POST", server.URL, nil).Want(t, 200, "HTTP/2")
}

func TestAPostWithoutABodyGoesThroughAnotherHTTP2Implementation(t *testing.T) {
	server := webtest.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { io.WriteString(w, r.Proto) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	template := &http.Transport{TLSClientConfig: server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()}
	webtest.Must(t, http2.ConfigureTransport(template)) //nolint:staticcheck // programs still do it
	defer template.CloseIdleConnections()
	client := clientOf(t, guarded(t, fusebox.Policy{}), &http.Client{Transport: httpsend.NewConnPool(template)})
	for range 2 {
		webtest.Do(client, "POST", server.URL, nil).Want(t, 200, "HTTP/2")
	}
}

func TestKeptBodiesAreBoundedInAll(t *testing.T) {
	const mib, fit, uploads = 1 << 20, 64, 70
	var sends atomic.Int64
	var sent sync.WaitGroup
	base := roundTripper(func(r *http.Request) (*http.Response, error) {
		defer r.Body.Close()
		if n, err := io.Copy(io.Discard, r.Body); n != mib {
			t.Errorf("%d bytes, %v", n, err)
		}
		if sends.Add(1) <= uploads {
			sent.Done()
			sent.Wait()
		}
		return &http.Response{StatusCode: http.StatusBadGateway}, nil
	})
	client := clientOf(t, guarded(t, fusebox.Policy{Retry: &fusebox.Retry{Attempts: 2, Budget: fusebox.NoBudget}}), &http.Client{Transport: base})
	for range 2 { // the second round finds the room that the first gave back
		sends.Store(0)
		sent.Add(uploads)
		var load sync.WaitGroup
		for range uploads {
			load.Go(func() { webtest.Do(client, "PUT", "http://service.test", io.LimitReader(webtest.Zeros{}, mib)) })
		}
		if load.Wait(); sends.Load() <= uploads+fit/2 || sends.Load() > uploads+fit {
			t.Errorf("%d sends of %d uploads, of which %d fit", sends.Load(), uploads, fit)
		}
	}
}

func TestATransportThatIsDroppedClosesItsConnections(t *testing.T) {
	var closed atomic.Bool
	server := webtest.NewServer(t, http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) { closed.Store(state == http.StateClosed) }
	server.Start()
	webtest.Get(&http.Client{Transport: fusehttp.Transport(guarded(t, fusebox.Policy{}).Guard("g"), nil)}, server.URL).Want(t, 200, "")
	webtest.Eventually(t, "the connection closes", func() bool {
		runtime.GC()
		return closed.Load()
	})
}
