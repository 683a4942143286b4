package notify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/redisstore"
	"github.com/fusebox/fusebox/rules"
)

// A chat is a webhook. It is also a transport, for tests in fake time.
type chat struct {
	mu       sync.Mutex
	messages []message
	status   int // of its responses; it hangs if this is negative
}

func (c *chat) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m message
	err := json.NewDecoder(r.Body).Decode(&m)
	c.mu.Lock()
	status := c.status
	if status == 0 && err == nil {
		c.messages = append(c.messages, m)
	}
	c.mu.Unlock()
	if status < 0 {
		<-r.Context().Done()
	} else if status > 0 {
		http.Redirect(w, r, "/elsewhere", status)
	}
}

func (c *chat) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	if c.ServeHTTP(w, r); r.Context().Err() != nil {
		return nil, r.Context().Err()
	}
	return w.Result(), nil
}

func (c *chat) respond(status int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.status = status
}

func (c *chat) texts() (texts []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, m := range c.messages {
		texts = append(texts, m.Text)
	}
	return texts
}

func (c *chat) has(parts ...string) bool { return slices.EqualFunc(c.texts(), parts, strings.Contains) }

func (c *chat) want(t *testing.T, parts ...string) {
	t.Helper()
	if !c.has(parts...) {
		t.Fatalf("got %q, want %q", c.texts(), parts)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

const shop = `
switches: {reviews: {}}
guards: {pay: {breaker: {consecutive: 1, open_for: 1s, max_open_for: 1s, trials: 1}}, slow: {}}`

func start(t *testing.T, url string, transport http.RoundTripper, yaml string, store fusebox.Store) *fusebox.Box {
	t.Helper()
	log := slog.New(slog.DiscardHandler)
	n := must(New(url, JSON, log))
	n.webhook.client.Transport = transport
	box := must(fusebox.New(must(rules.Parse([]byte(yaml))), &fusebox.Options{Store: store, Logger: log, OnEvent: n.OnEvent}))
	runUntilTheEnd(t, n, box, store)
	return box
}

func runUntilTheEnd(t *testing.T, n *Notifier, box *fusebox.Box, store fusebox.Store) {
	t.Helper()
	var running sync.WaitGroup
	running.Go(func() { n.Run(t.Context(), box, store) })
	t.Cleanup(func() {
		running.Wait()
		_ = box.Close()
	})
}

func story(t *testing.T, yaml string, test func(t *testing.T, box *fusebox.Box, c *chat)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		c := new(chat)
		box := start(t, "https://chat.example/SECRET", c, yaml, nil)
		time.Sleep(time.Millisecond)
		test(t, box, c)
	})
}

func call(box *fusebox.Box, guard string, outcome error) {
	_ = box.Guard(guard).Do(context.Background(), func(context.Context) error { return outcome })
}

var errDown = errors.New("bank is down")

func TestAnOutageIsOneMessageAndItsEndAnother(t *testing.T) {
	story(t, shop, func(t *testing.T, box *fusebox.Box, c *chat) {
		for _, outcome := range []error{errDown, nil} {
			for range 3000 {
				call(box, "pay", outcome)
				time.Sleep(100 * time.Millisecond)
			}
		}
		c.want(t, "bank is down", `Resolved: guard "pay" has recovered after 5m`)
	})
}

func TestTheEndOfAnOutageSaysWhatItWasAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const yaml = "guards: {pay: {}}"
		dir, c := t.TempDir(), new(chat)
		traffic := func(box *fusebox.Box, outcome error) {
			for range 200 {
				call(box, "pay", outcome)
				time.Sleep(100 * time.Millisecond)
			}
		}
		before := must(fusebox.New(must(rules.Parse([]byte(yaml))), &fusebox.Options{Store: must(diskstore.Open(dir))}))
		traffic(before, errDown)
		if err := before.Close(); err != nil {
			t.Fatal(err)
		}
		box := start(t, "https://chat.example/SECRET", c, yaml, must(diskstore.Open(dir)))
		time.Sleep(2 * time.Second)
		traffic(box, nil)
		c.want(t, "Resolved")
		c.mu.Lock()
		defer c.mu.Unlock()
		if from := c.messages[0].From; from != fusebox.Failing {
			t.Errorf("it has recovered from %q", from)
		}
	})
}

func TestAStrayFailureIsNotAnnouncedAndAnOutageIsOnceItIsClear(t *testing.T) {
	story(t, "guards: {pay: {breaker: {consecutive: 3}}}", func(t *testing.T, box *fusebox.Box, c *chat) {
		for _, outcome := range []error{errDown, nil, errDown, errDown, errDown} {
			c.want(t)
			call(box, "pay", outcome)
			if time.Sleep(2 * time.Second); outcome == nil {
				time.Sleep(time.Hour)
			}
		}
		c.want(t, `guard "pay": open`)
	})
}

func TestSheddingInBurstsIsOneMessage(t *testing.T) {
	story(t, "guards: {g: {bulkhead: {max: 1}}}", func(t *testing.T, box *fusebox.Box, c *chat) {
		for range 10 {
			permit := must(box.Guard("g").Acquire(t.Context()))
			call(box, "g", nil)
			time.Sleep(1500 * time.Millisecond) // so that a later sample than the rejection's has the success
			permit.Done(nil)
			time.Sleep(6500 * time.Millisecond)
		}
		time.Sleep(6 * time.Minute)
		c.want(t, "shedding", "has recovered after 1m12s; 10 calls")
	})
}

func TestTroubleThatNoCallFollowsIsClosedWithoutClaimingARecovery(t *testing.T) {
	story(t, shop, func(t *testing.T, box *fusebox.Box, c *chat) {
		for range 10 {
			call(box, "slow", errDown)
			time.Sleep(8 * time.Second)
		}
		time.Sleep(6 * time.Minute)
		c.want(t, "bank is down", "in trouble for 1m12s, and has had no calls to show whether it still is; 10 calls")
	})
}

func TestAHangIsAnnouncedWithoutABreaker(t *testing.T) {
	story(t, shop, func(t *testing.T, box *fusebox.Box, c *chat) {
		for range 100 {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			_ = box.Guard("slow").Do(ctx, func(ctx context.Context) error {
				time.Sleep(2 * time.Second)
				return context.Canceled
			})
			cancel()
		}
		c.want(t, `"slow"`)
		for range 30 {
			_ = box.Guard("slow").Do(t.Context(), func(context.Context) error { return nil })
			time.Sleep(time.Second)
		}
		c.want(t, `"slow"`, `"slow" has recovered after`)
	})
}

func TestManyOutagesAtOnceAreOneMessage(t *testing.T) {
	yaml := "guards:\n"
	for i := range 50 {
		yaml += fmt.Sprintf("  g%d: {breaker: {consecutive: 1, open_for: 1m}}\n", i)
	}
	story(t, yaml, func(t *testing.T, box *fusebox.Box, c *chat) {
		for i := range 50 {
			call(box, fmt.Sprint("g", i), errDown)
		}
		time.Sleep(10 * time.Second)
		c.want(t, "50 at once")
	})
}

func TestUsersTextMentionsNobody(t *testing.T) {
	story(t, shop, func(t *testing.T, box *fusebox.Box, c *chat) {
		must(box.Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.Off, Author: "@here", Reason: "<!channel>\n@everyone [a](b)"}))
		time.Sleep(time.Minute)
		c.want(t, "set by @\u200bhere (&lt;!channel&gt; @\u200beveryone [a]\u200b(b))")
	})
}

func TestAFailingWebhookShowsInTheStatusAndItsQueueIsBounded(t *testing.T) {
	for status, says := range map[int]string{-1: "no response within 10s", http.StatusBadGateway: "HTTP 502"} {
		story(t, shop, func(t *testing.T, box *fusebox.Box, c *chat) {
			c.respond(status)
			for i := range 300 {
				box.NoteReload(fmt.Sprint("change ", i))
				time.Sleep(time.Second)
			}
			if got := box.Status().Webhook.Error; !strings.Contains(got, says) {
				t.Errorf("the status says %q", got)
			}
			c.respond(0)
			time.Sleep(2 * time.Minute)
			if texts := c.texts(); len(texts) != 1+maxQueued || !strings.HasSuffix(texts[0], "change 0") || !strings.HasSuffix(texts[maxQueued], "change 299") || box.Status().Webhook.Error != "" {
				t.Errorf("got %q, and the status has %+v", texts, box.Status().Webhook)
			}
		})
	}
}

func TestARedirectIsNotFollowedAndNoErrorShowsTheURL(t *testing.T) {
	t.Parallel()
	redirects, gone, untrusted := httptest.NewServer(&chat{status: http.StatusTemporaryRedirect}), httptest.NewServer(nil), httptest.NewTLSServer(nil)
	defer redirects.Close()
	defer untrusted.Close()
	gone.Close()
	for url, says := range map[string]string{redirects.URL: "redirects are not followed", gone.URL: "refused", untrusted.URL: "not trusted"} {
		_, err := must(newWebhook(url+"/SECRET", JSON)).post(t.Context(), []byte("{}"))
		if text := fmt.Sprint(err); !strings.Contains(text, says) || strings.Contains(text, "SECRET") || strings.Contains(text, "127.0.0.1") {
			t.Errorf("got %q, want %q", text, says)
		}
	}
	if _, err := New("chat.example/SECRET", "", nil); err == nil || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %v", err)
	}
}

// An expectation waits for one more message, which must have the part, and meanwhile does something to each Box.
type expectation func(part string, meanwhile func(*fusebox.Box))

func idle(*fusebox.Box) {}

// onRedis starts three instances in real time. The ends of trouble take 15 s, and so are tested in fake time.
func onRedis(t *testing.T) (*redistest.Server, []*fusebox.Box, expectation) {
	t.Helper()
	user := regexp.MustCompile("ACL SETUSER([^`]*)").FindSubmatch(must(os.ReadFile("../../docs/reference/redis.md")))[1]
	redis := redistest.Start(t, "user "+strings.Join(strings.Fields(string(user)), " "))
	c := new(chat)
	server := httptest.NewServer(c)
	t.Cleanup(server.Close)
	var boxes []*fusebox.Box
	for range 3 {
		boxes = append(boxes, start(t, server.URL, nil, shop, must(redisstore.Open("redis://fusebox:PASSWORD@"+redis.Addr+"?namespace=shop&timeout=10s", nil))))
	}
	var want []string
	return redis, boxes, func(part string, meanwhile func(*fusebox.Box)) {
		t.Helper()
		want = append(want, part)
		redistest.Eventually(t, "there is a message with "+part, func() bool {
			for _, box := range boxes {
				meanwhile(box)
			}
			return len(c.texts()) >= len(want)
		})
		c.want(t, want...)
	}
}

func TestAFleetOnRedisAnnouncesEachThingOnce(t *testing.T) {
	t.Parallel()
	_, boxes, expect := onRedis(t)
	must(boxes[1].Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.On}))
	expect("reviews: switch held on", idle)
	for _, box := range boxes {
		box.NoteReload("a rollout")
	}
	expect("a rollout", idle)
	expect("bank is down", func(box *fusebox.Box) { call(box, "pay", errDown) })
	boxes[2].NoteReload("a later change")
	expect("a later change", idle)
}

func TestAFleetAnnouncesOnceThatRedisHasFailed(t *testing.T) {
	t.Parallel()
	redis, boxes, expect := onRedis(t)
	must(boxes[1].Override(t.Context(), fusebox.Override{Kind: fusebox.KindSwitch, Name: "reviews", State: fusebox.On}))
	expect("reviews: switch held on", idle)
	for i, box := range boxes { // each has then been to Redis, and knows which of them leads
		box.NoteReload(fmt.Sprint("change ", i))
		expect(fmt.Sprint("change ", i), idle)
	}
	redis.Stop()
	expect("redis", idle)
	redis.Restart()
	expect("put back", idle)
}
