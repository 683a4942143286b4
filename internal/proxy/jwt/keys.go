package jwt

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"sync/atomic"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/fusebox/fusebox/internal/config/section"
)

const (
	// refreshEvery is the longest that a withdrawn key stays in use.
	refreshEvery = time.Minute
	// retryAfter is the pause after a failed reading, and after one that a token asked for.
	retryAfter   = 10 * time.Second
	fetchTimeout = 5 * time.Second
	maxSetBytes  = 1 << 20
)

// A keySet is one version of the issuer's keys. It never changes.
type keySet struct {
	text []byte
	keys []jose.JSONWebKey
}

// A keySource holds the last good key set of a file or a URL.
type keySource struct {
	cfg      section.JWT
	client   *http.Client
	current  atomic.Pointer[keySet]
	firstErr error
	// These ask for a reading: for a token whose key is unknown, and for a reload.
	missed, reloaded chan struct{}
	stop             func()
}

// openKeySource reads the keys once. Even with an error the source can be started, with no keys.
func openKeySource(cfg section.JWT) (*keySource, error) {
	s := &keySource{
		cfg: cfg, client: &http.Client{Timeout: fetchTimeout},
		missed: make(chan struct{}, 1), reloaded: make(chan struct{}, 1),
	}
	s.current.Store(new(keySet))
	s.firstErr = s.refresh(context.Background())
	return s, s.firstErr
}

func wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *keySource) start(report func(error)) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	s.stop = func() {
		cancel()
		<-done
	}
	report(s.firstErr)
	go func() {
		defer close(done)
		s.keepFresh(ctx, report)
	}()
}

func (s *keySource) keepFresh(ctx context.Context, report func(error)) {
	err := s.firstErr
	var quietUntil time.Time // anybody can make up a key id, so until then those are not heeded
	for {
		wait := refreshEvery
		if err != nil {
			wait = retryAfter
		}
		if !s.awaitReason(ctx, time.After(wait), &quietUntil) {
			return
		}
		err = s.refresh(ctx)
		if ctx.Err() != nil {
			return
		}
		if err != nil {
			quietUntil = time.Now().Add(retryAfter)
		}
		report(err)
	}
}

// awaitReason waits until the keys should be read, and returns false if ctx ends first.
func (s *keySource) awaitReason(ctx context.Context, due <-chan time.Time, quietUntil *time.Time) bool {
	var missed <-chan struct{}
	quietEnds := time.After(time.Until(*quietUntil))
	for {
		select {
		case <-ctx.Done():
			return false
		case <-quietEnds:
			missed = s.missed
		case <-missed:
			*quietUntil = time.Now().Add(retryAfter)
			return true
		case <-s.reloaded:
			return true
		case <-due:
			return true
		}
	}
}

func (s *keySource) refresh(ctx context.Context) error {
	text, err := s.read(ctx)
	if err != nil {
		return fmt.Errorf("%s: %w", s.cfg.Source(), err)
	}
	if old := s.current.Load(); len(old.keys) > 0 && bytes.Equal(text, old.text) {
		return nil // so the tokens that were checked with it stay checked
	}
	keys, err := parseKeys(text, !s.cfg.IsURL())
	if err != nil {
		return fmt.Errorf("%s: %w", s.cfg.Source(), err)
	}
	s.current.Store(&keySet{text, keys})
	return nil
}

func (s *keySource) read(ctx context.Context) ([]byte, error) {
	body, err := s.open(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	text, err := io.ReadAll(io.LimitReader(body, maxSetBytes+1))
	if len(text) > maxSetBytes {
		return nil, errors.New("it is over 1 MiB")
	}
	return text, err
}

func (s *keySource) open(ctx context.Context) (io.ReadCloser, error) {
	if !s.cfg.IsURL() {
		// Opening a pipe could block for ever.
		if info, err := os.Stat(s.cfg.JWKS); err == nil && !info.Mode().IsRegular() {
			return nil, errors.New("it is not a regular file")
		}
		file, err := os.Open(s.cfg.JWKS)
		return file, errors.Unwrap(err) // the caller names the path
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.cfg.JWKS, http.NoBody)
	if err != nil {
		return nil, err
	}
	res, err := s.client.Do(req)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // without the URL, whose query may be secret
	}
	if err != nil {
		return nil, err
	}
	if res.StatusCode != http.StatusOK {
		return nil, errors.Join(fmt.Errorf("the server responded with status %d", res.StatusCode), res.Body.Close())
	}
	return res.Body, nil
}

// parseKeys returns the keys that can check a signature. It skips the others, as RFC 7517 asks.
// A shared secret counts only in a set that is private: whoever can read one can sign with it.
func parseKeys(text []byte, private bool) ([]jose.JSONWebKey, error) {
	var set struct {
		Keys []json.RawMessage `json:"keys"`
	}
	err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\uFEFF")), &set)
	if err != nil || set.Keys == nil {
		return nil, errors.New(`it is not a JSON Web Key Set, which looks like {"keys": [...]}`)
	}
	var keys []jose.JSONWebKey
	for _, raw := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(raw) != nil || key.Use != "" && key.Use != "sig" {
			continue
		}
		secret, isSecret := key.Key.([]byte)
		switch need := minSecretBytes(key.Algorithm); {
		case !isSecret:
			keys = append(keys, key.Public())
		case !private:
		case len(secret) < need:
			return nil, fmt.Errorf("a shared secret has %d bytes, and needs at least %d", len(secret), need)
		default:
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errors.New("it has no key that can check a signature")
	}
	return keys, nil
}

// minSecretBytes is the size of an algorithm's hash. With a shorter secret no token verifies, as RFC 7518 asks.
func minSecretBytes(algorithm string) int {
	switch jose.SignatureAlgorithm(algorithm) {
	case jose.HS512:
		return sha512.Size
	case jose.HS384:
		return sha512.Size384
	default:
		return sha256.Size
	}
}
