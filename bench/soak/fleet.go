//go:build unix

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

// A process can be killed and started again.
type process struct {
	logPath string
	args    []string
	cmd     *exec.Cmd
	ended   chan struct{}
}

func (p *process) start() error {
	out, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer out.Close()
	cmd, ended := exec.Command(p.args[0], p.args[1:]...), make(chan struct{})
	cmd.Stdout, cmd.Stderr, cmd.Env = out, out, []string{} // no FUSEBOX_ variable may point it elsewhere
	if err := cmd.Start(); err != nil {
		return err
	}
	p.cmd, p.ended = cmd, ended
	go func() {
		_ = cmd.Wait() // it is meant to end by being killed
		close(ended)
	}()
	return nil
}

func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill() // it may have ended already
		<-p.ended
	}
}

type proxy struct {
	process
	name, listen, decide, panel, rulesPath string
	doomed                                 bool // it is to be killed
	killed                                 atomic.Bool
}

type fleet struct {
	dir, zone string
	began     time.Time
	shop      *shop
	redis     process
	proxies   []*proxy
	client    *http.Client // of the crowd and of the pages
	serial    atomic.Int64
}

// unique returns another number each time.
func (f *fleet) unique() string { return strconv.FormatInt(f.serial.Add(1), 10) }

func (f *fleet) elapsed() time.Duration { return time.Since(f.began) }

// freeAddresses returns loopback addresses on which nothing listens just now.
func freeAddresses(n int) (addresses []string, err error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses, nil
}

func (f *fleet) start(ctx context.Context, binary string) error {
	free, err := freeAddresses(1 + 3*instances)
	if err != nil {
		return err
	}
	host, port, _ := strings.Cut(free[0], ":")
	// Redis hands each write to the system before it replies, so killing it loses none.
	f.redis = process{
		logPath: filepath.Join(f.dir, "redis.log"),
		args:    []string{"redis-server", "--bind", host, "--port", port, "--dir", f.dir, "--save", "", "--appendonly", "yes", "--appendfsync", "no"},
	}
	if err := f.redis.start(); err != nil {
		return err
	}
	// A proxy that starts before Redis listens records an incident.
	if err := eventually(ctx, func() error {
		conn, err := net.Dial("tcp", free[0])
		if err != nil {
			return err
		}
		return conn.Close()
	}); err != nil {
		return err
	}
	for i := range instances {
		p := &proxy{name: "proxy" + strconv.Itoa(i), listen: free[1+3*i], decide: free[2+3*i], panel: free[3+3*i], doomed: i == 0}
		path := filepath.Join(f.dir, p.name)
		p.rulesPath, p.logPath = path+".yaml", path+".log"
		p.args = []string{
			binary, "serve", "-f", p.rulesPath, "--panel", p.panel, "--access-log", path + ".access", "--state", path + ".state",
			"--redis", fmt.Sprint("redis://", free[0], "?timeout=", storeTimeout),
		}
		f.proxies = append(f.proxies, p)
		if err := errors.Join(os.WriteFile(p.rulesPath, f.rules(p, 0), 0o600), p.start()); err != nil {
			return err
		}
	}
	return f.waitUntilJoined(ctx)
}

func (f *fleet) waitUntilJoined(ctx context.Context) error {
	return eventuallyEach(ctx, f.proxies, func(p *proxy) error {
		status, err := p.status()
		if err == nil && (status.Store.State != fusebox.Up || status.Store.Instances != instances) {
			err = fmt.Errorf("its store is %+v", status.Store)
		}
		return err
	})
}

func (f *fleet) stop() {
	for _, p := range f.proxies {
		p.kill()
	}
	f.redis.kill()
	f.shop.close()
}

func (f *fleet) closeConnections() {
	f.client.CloseIdleConnections()
	f.shop.closeConnections()
}

// eventuallyEach waits until a check passes on each proxy that was not killed.
func eventuallyEach(ctx context.Context, proxies []*proxy, check func(*proxy) error) error {
	for _, p := range proxies {
		if p.killed.Load() {
			continue
		}
		if err := eventually(ctx, func() error { return check(p) }); err != nil {
			return fmt.Errorf("%s: %w", p.name, err)
		}
	}
	return nil
}

// callPanel sends a request to the panel, on a connection of its own: a POST if it has a body.
func (p *proxy) callPanel(path string, body []byte) ([]byte, error) {
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	request, err := http.NewRequest(method, "http://"+p.panel+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Close = true
	request.Header.Set("Content-Type", "application/json")
	response, err := (&http.Client{Timeout: 10 * time.Second}).Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", path, response.Status, text)
	}
	return text, err
}

func (p *proxy) override(o adminapi.SetOverride) error {
	o.Kind, o.For, o.Reason = fusebox.KindLimit, fmt.Sprint(2*longest), "soak"
	body, err := json.Marshal(o)
	if err == nil {
		_, err = p.callPanel(adminapi.OverridePath, body)
	}
	return err
}

// ban holds one key at zero, and waits until every proxy has it.
func (f *fleet) ban(ctx context.Context) error {
	if err := eventually(ctx, func() error {
		return f.proxies[0].override(adminapi.SetOverride{Name: "key", Key: bannedKey, Rate: "0/s"})
	}); err != nil {
		return err
	}
	return eventuallyEach(ctx, f.proxies, func(p *proxy) error {
		status, err := p.status()
		if err == nil && len(status.KeyOverrides) == 0 {
			err = errors.New("it lacks the ban")
		}
		return err
	})
}

// read decodes what the panel has at a path.
func read[T any](p *proxy, path string) (value T, err error) {
	text, err := p.callPanel(path, nil)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

func (p *proxy) status() (fusebox.Status, error) { return read[fusebox.Status](p, adminapi.StatusPath) }

// anyProxy picks a proxy that is alive, as a load balancer does.
func (f *fleet) anyProxy() *proxy {
	for {
		if p := f.proxies[rand.N(len(f.proxies))]; !p.killed.Load() {
			return p
		}
	}
}

// restartKilled starts the proxy that was killed again, on its state folder.
func (f *fleet) restartKilled(ctx context.Context) error {
	for _, p := range f.proxies {
		if p.killed.Swap(false) {
			if err := p.start(); err != nil {
				return err
			}
		}
	}
	return f.waitUntilJoined(ctx)
}
