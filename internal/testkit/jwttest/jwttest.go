// Package jwttest is an identity provider for tests: it signs tokens, and serves its keys on loopback.
package jwttest

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// The issuer and the audience of a token, unless its claims say otherwise.
const (
	Issuer   = "https://id.example"
	Audience = "api"
)

// Claims are a token's payload.
type Claims map[string]any

// A Key signs tokens.
type Key jose.JSONWebKey

// NewKey returns a key for ES256.
func NewKey(tb testing.TB, id string) Key {
	tb.Helper()
	private, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	webtest.Must(tb, err)
	return Key{Key: private, KeyID: id, Algorithm: string(jose.ES256)}
}

// Sign returns a token that lasts an hour, unless its claims say otherwise.
func (k Key) Sign(tb testing.TB, claims Claims) string {
	tb.Helper()
	all := map[string]any{"iss": Issuer, "aud": Audience, "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(all, claims)
	key := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(k.Algorithm), Key: k.Key}
	signer, err := jose.NewSigner(key, new(jose.SignerOptions).WithHeader("kid", k.KeyID))
	webtest.Must(tb, err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	webtest.Must(tb, err)
	return token
}

// Header returns the Authorization line for a token with these claims.
func (k Key) Header(tb testing.TB, claims Claims) string {
	tb.Helper()
	return "Authorization: Bearer " + k.Sign(tb, claims)
}

// Set returns the key set that publishes keys.
func Set(tb testing.TB, keys ...Key) []byte {
	tb.Helper()
	var set jose.JSONWebKeySet
	for _, key := range keys {
		set.Keys = append(set.Keys, new(jose.JSONWebKey(key)).Public())
	}
	text, err := json.Marshal(set)
	webtest.Must(tb, err)
	return text
}

// A Server serves a key set. Until it has one, it responds with 503.
type Server struct {
	Fetches atomic.Int64
	set     atomic.Pointer[[]byte]
}

// Publish replaces the key set. With nil, the server is down.
func (s *Server) Publish(set []byte) { s.set.Store(&set) }

func (s *Server) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	s.Fetches.Add(1)
	if set := s.set.Load(); set != nil && *set != nil {
		_, _ = w.Write(*set)
	} else {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}
