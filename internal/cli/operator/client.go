// Package operator is the operator's commands without their flags: a client of
// the admin API, and its responses as text for a terminal.
package operator

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

const (
	requestTimeout = 15 * time.Second
	usageTimeout   = 10 * time.Minute
	maxResponse    = 256 << 20
)

// A Client talks to one panel. Its errors are safe to print, and say what to do next.
type Client struct {
	base  *url.URL
	token string
}

// NewClient takes the panel's address as serve's --panel does, or its URL.
func NewClient(address, token string) (*Client, error) {
	text := strings.TrimSpace(address)
	if _, err := strconv.ParseUint(text, 10, 16); err == nil {
		text = ":" + text
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	base, err := url.Parse(text)
	if err != nil || base.Host == "" || base.Scheme != "http" && base.Scheme != "https" {
		return nil, fmt.Errorf("%q is not a panel's address: write one such as 127.0.0.1:8081 or https://HOST/PREFIX", address)
	}
	// FUSEBOX_PANEL is also the address that serve listens on, where these hosts mean every interface.
	if host := base.Hostname(); host == "" || net.ParseIP(host).IsUnspecified() {
		base.Host = net.JoinHostPort("127.0.0.1", base.Port())
	}
	base.RawQuery, base.Fragment = "", ""
	return &Client{base, token}, nil
}

// Status returns the status of the panel's own instance.
func (c *Client) Status(ctx context.Context) (fusebox.Status, error) {
	status, err := get[fusebox.Status](ctx, c, adminapi.StatusPath, nil)
	if err == nil && status.Rules.Version == "" {
		err = c.notAPanel("its answer is not a status")
	}
	return status, err
}

// Health returns the judgement of the whole fleet.
func (c *Client) Health(ctx context.Context, q adminapi.HealthQuery) (adminapi.Health, error) {
	query := url.Values{"name": {q.Name}, "n": {strconv.Itoa(q.Conditions)}, "rules": {strconv.Itoa(q.Rules)}}
	h, err := get[adminapi.Health](ctx, c, adminapi.HealthPath, query)
	if err == nil && h.Status.Rules.Version == "" {
		err = c.notAPanel("its answer is not a status")
	}
	return h, err
}

// Rules returns the rules of one name.
func (c *Client) Rules(ctx context.Context, name string) (adminapi.Rules, error) {
	return get[adminapi.Rules](ctx, c, adminapi.RulesPath, url.Values{"name": {name}})
}

// Journal returns the last n events that are about name and have the words of search. Either may be empty.
func (c *Client) Journal(ctx context.Context, name, search string, n int) (adminapi.Journal, error) {
	return get[adminapi.Journal](ctx, c, adminapi.JournalPath, url.Values{"name": {name}, "q": {search}, "n": {strconv.Itoa(n)}})
}

// InForce returns the overrides that a request would replace, if the panel can tell.
func (c *Client) InForce(ctx context.Context, req adminapi.SetOverride) []fusebox.Override {
	query := url.Values{"kind": {string(req.Kind)}, "name": {req.Name}, "key": {req.Key}}
	all, _ := get[adminapi.Overrides](ctx, c, adminapi.OverridesPath, query) // the change itself reports what is wrong
	return slices.DeleteFunc(all.Overrides, func(o fusebox.Override) bool {
		return !adminapi.SameSubject(o, fusebox.Override{Kind: req.Kind, Name: req.Name, Key: req.Key})
	})
}

// ShowKey returns what a key has spent and has left.
func (c *Client) ShowKey(ctx context.Context, req adminapi.LimitKey) (adminapi.KeyUsage, error) {
	data, err := post(ctx, c, adminapi.KeyPath, req, http.StatusOK)
	if err != nil {
		return adminapi.KeyUsage{}, err
	}
	return decode[adminapi.KeyUsage](c, data)
}

// ResetKey forgets what a key has spent.
func (c *Client) ResetKey(ctx context.Context, req adminapi.ResetKey) error {
	_, err := post(ctx, c, adminapi.ResetPath, req, http.StatusNoContent)
	return err
}

// Override sets an override and returns it as it is in force.
func (c *Client) Override(ctx context.Context, req adminapi.SetOverride) (fusebox.Override, error) {
	data, err := post(ctx, c, adminapi.OverridePath, req, http.StatusOK)
	if err != nil {
		return fusebox.Override{}, err
	}
	override, err := decode[fusebox.Override](c, data)
	if err == nil && override.Until.IsZero() {
		err = c.notAPanel("its answer is not an override")
	}
	return override, err
}

// Undo ends an override.
func (c *Client) Undo(ctx context.Context, req adminapi.UndoOverride) error {
	_, err := post(ctx, c, adminapi.UndoPath, req, http.StatusNoContent)
	return err
}

func get[T any](ctx context.Context, c *Client, path string, query url.Values) (value T, err error) {
	target := c.base.JoinPath(path)
	target.RawQuery = query.Encode()
	data, err := c.send(ctx, http.MethodGet, target, nil, http.StatusOK)
	if err != nil {
		return value, err
	}
	return decode[T](c, data)
}

func post[T any](ctx context.Context, c *Client, path string, req T, want int) ([]byte, error) {
	body, err := json.Marshal(req)
	if err != nil {
		return nil, err
	}
	return c.send(ctx, http.MethodPost, c.base.JoinPath(path), body, want)
}

func decode[T any](c *Client, data []byte) (value T, err error) {
	if err := json.Unmarshal(data, &value); err != nil {
		return value, c.notAPanel(err.Error())
	}
	return value, nil
}

func (c *Client) do(
	ctx context.Context, method string, target *url.URL, body []byte, timeout time.Duration,
) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, target.String(), bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	client := http.Client{
		Timeout: timeout,
		// Following a redirect would turn a change into a GET, and a login page into a success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return client.Do(request)
}

func (c *Client) send(ctx context.Context, method string, target *url.URL, body []byte, want int) ([]byte, error) {
	changes := method == http.MethodPost && !strings.HasSuffix(target.Path, adminapi.KeyPath[1:])
	response, err := c.do(ctx, method, target, body, requestTimeout)
	if err != nil {
		return nil, c.noResponse(changes, err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	kind := response.Header.Get("Content-Type")
	switch {
	case err != nil:
		return nil, c.noResponse(changes, err)
	case response.StatusCode != want:
		return nil, c.apiError(target, response.Status, data)
	case len(data) > 0 && !strings.HasPrefix(kind, "application/json"):
		return nil, c.notAPanel("it answers with " + cmp.Or(kind, "no content type"))
	}
	return data, nil
}

func (c *Client) noResponse(changes bool, err error) error {
	if wrapper, ok := errors.AsType[*url.Error](err); ok {
		err = wrapper.Err
	}
	advice := "Check that fusebox serve is running, or give its address with --panel."
	if op, ok := errors.AsType[*net.OpError](err); changes && (!ok || op.Op != "dial") {
		advice = "The change may have been made: check with fusebox status."
	}
	return fmt.Errorf("no answer from the panel at %s: %s\n%s", c.base.Redacted(), Plain(err.Error()), advice)
}

func (c *Client) apiError(target *url.URL, status string, data []byte) error {
	var p adminapi.Problem
	if json.Unmarshal(data, &p) != nil || p.Code == "" || p.Detail == "" {
		return c.notAPanel("it answers " + status)
	}
	lines := strings.Split(p.Detail, "\n")
	for i, line := range lines {
		lines[i] = Plain(line)
	}
	switch {
	case p.Code == adminapi.TokenNeeded:
		lines = append(lines, "Put the token in FUSEBOX_TOKEN, or name its file with --token-file.")
	case !strings.Contains(target.Path, adminapi.OverridePath[1:]):
	case p.Unconfirmed:
		lines = append(lines, "Check with fusebox status once the store is back, or add --local to change this one instance now.")
	case p.Code == adminapi.StoreUnavailable:
		lines = append(lines, "Add --local to change this one instance without the store, until it restarts.")
	}
	p.Detail = strings.Join(lines, "\n")
	return &p
}

func (c *Client) notAPanel(why string) error {
	return fmt.Errorf("%s is not a Fusebox panel: %s\nGive --panel the panel's address, not the proxy's, with its prefix if it has one", c.base.Redacted(), Plain(why))
}
