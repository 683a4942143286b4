package demo

import (
	"context"
	"errors"
	"net"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/cli/demo/openloop"
)

// pipes is a network in memory. On it the whole shop, HTTP included, runs in fake time,
// and so gives the same figures on a machine of any speed.
type pipes struct {
	mu        sync.Mutex
	listeners map[string]*pipeListener
}

type pipeListener struct {
	addr   *net.TCPAddr
	conns  chan net.Conn
	closed chan struct{}
	close  func()
}

func (p *pipes) listen(context.Context) (net.Listener, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	l := &pipeListener{
		addr:  &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: len(p.listeners) + 1},
		conns: make(chan net.Conn), closed: make(chan struct{}),
	}
	l.close = sync.OnceFunc(func() { close(l.closed) })
	p.listeners[l.addr.String()] = l
	return l, nil
}

func (p *pipes) dial(_ context.Context, _, address string) (net.Conn, error) {
	p.mu.Lock()
	l := p.listeners[address]
	p.mu.Unlock()
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return client, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *pipeListener) Addr() net.Addr { return l.addr }

func (l *pipeListener) Close() error {
	l.close()
	return nil
}

func inFakeTime(t *testing.T, test func(t *testing.T, d *Demo, out *strings.Builder)) {
	t.Helper()
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d, err := New(&out, false)
		if err != nil {
			t.Fatal(err)
		}
		p := &pipes{listeners: map[string]*pipeListener{}}
		d.network = network{listen: p.listen, dial: p.dial}
		test(t, d, &out)
		if t.Failed() {
			t.Log(out.String())
		}
		if err := d.Box.Close(); err != nil {
			t.Error(err)
		}
		time.Sleep(time.Minute) // for work that was under way to end
	})
}

func wantInOrder(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		var found bool
		if _, text, found = strings.Cut(text, part); !found {
			t.Errorf("%q is missing, or out of order", part)
			return
		}
	}
}

func TestBothActsShowTheAvalancheAndItsCure(t *testing.T) {
	inFakeTime(t, func(t *testing.T, d *Demo, out *strings.Builder) {
		t.Helper()
		start := time.Now()
		if err := d.Run(t.Context(), "http://dashboard"); err != nil {
			t.Fatal(err)
		}
		if took := time.Since(start); took > 55*time.Second {
			t.Errorf("it took %v", took)
		}
		wantInOrder(t, out.String(), "http://dashboard",
			"With Fusebox", "inventory hangs", "breaker inventory open", "inventory heals", "breaker inventory closed", "given a fallback answer",
			"With Fusebox", "the sale starts", "switch suggestions off", "the sale ends", "switch suggestions on", "During the sale")

		if !regexp.MustCompile(`stock served +\S+ \S+ +0/400, \S+\s+given a fallback answer +0 +400\n`).MatchString(out.String()) {
			t.Error("not every stock request got the last good value while inventory hung")
		}
		sale := regexp.MustCompile(`purchases completed +(\d+)/\S+ \S+ +(\d+)/\S+ \S+\s+broken off midway +\d+ +(\d+)\n`)
		figures := sale.FindStringSubmatch(out.String())
		if figures == nil {
			t.Fatal("the purchases are not counted")
		}
		without, _ := strconv.Atoi(figures[1])
		with, _ := strconv.Atoi(figures[2])
		const possible = 400 // the payments leave 300 requests a second, for 4 s
		if without > possible/10 || with < possible/2 || figures[3] != "0" {
			t.Errorf("the sale: %s", figures[0])
		}
		summaries := regexp.MustCompile(`payments served +\S+ ([\d.]+)% +\S+ ([\d.]+)%`).FindAllStringSubmatch(out.String(), -1)
		if len(summaries) != 2 {
			t.Fatalf("%d summaries", len(summaries))
		}
		for i, figures := range summaries {
			without, err1 := strconv.ParseFloat(figures[1], 64)
			with, err2 := strconv.ParseFloat(figures[2], 64)
			if errors.Join(err1, err2) != nil || without >= 10 || with < 99 {
				t.Errorf("act %d: %s", i+1, figures[0])
			}
		}
	})
}

func TestStayKeepsTheTroublesComingUntilItIsStopped(t *testing.T) {
	inFakeTime(t, func(t *testing.T, d *Demo, out *strings.Builder) {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 60*time.Second)
		defer cancel()
		if err := d.Stay(ctx, "http://dashboard"); !errors.Is(err, ctx.Err()) || err == nil {
			t.Fatal(err)
		}
		wantInOrder(t, out.String(), "http://dashboard", "breaker inventory open", "breaker inventory closed",
			"switch suggestions off", "switch suggestions on", "breaker inventory open")
		if search := d.Box.Status().Limits[0]; search.Admitted == 0 || search.Refused == 0 {
			t.Errorf("the crawler had %d requests admitted and %d refused", search.Admitted, search.Refused)
		}
	})
}

func TestABarKeepsItsWidthAndNeverRoundsUpToAll(t *testing.T) {
	for want, stats := range map[string]openloop.Stats{
		"██████████  99%": {Sent: 1000, Served: 999},
		"███▒▒··xxx  25%": {Sent: 100, Served: 25, Fallbacks: 25, Refused: 20},
		"xxxxxxxxxx   0%": {Sent: 1},
	} {
		if got := (screen{}).bar(stats); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnOperatorsReasonCannotDriveTheTerminal(t *testing.T) {
	got := describe(&fusebox.Event{Kind: fusebox.KindBreaker, Name: "inventory", To: fusebox.Open, Cause: "a\x1b[2J\nb"})
	if want := "breaker inventory open: a [2J b"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
