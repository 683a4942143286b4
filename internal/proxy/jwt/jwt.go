// Package jwt turns the claims of a request's bearer token into labels, for the proxy and the decision service.
package jwt

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	josejwt "github.com/go-jose/go-jose/v4/jwt"
	"github.com/maypok86/otter/v2"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/label"
)

const (
	// cacheBytes bounds the memory of the tokens that are remembered. It holds some 20,000 of the usual size.
	cacheBytes = 32 << 20
	// entryBytes and labelBytes are about what the cache and a map take to hold a token and a label.
	entryBytes = 256
	labelBytes = 64
	// clockSkew is how far the issuer's clock may be ahead. Without it, a token's first request could be too early.
	clockSkew = 5 * time.Second
)

// A Verifier checks tokens against one jwt section. A nil Verifier accepts none.
type Verifier struct {
	cfg  section.JWT
	keys *keySource
	// seen has only tokens with a good signature, so that made-up ones cannot push those out.
	seen *otter.Cache[string, *token]
}

// Labels are a token's claims, by names such as "jwt.sub". They must not be changed.
type Labels map[string]string

// A token is one whose signature, issuer and audience are right.
type token struct {
	labels             Labels
	notBefore, expires *josejwt.NumericDate
	// checkedWith is the set that had its key. Under any other, it is checked again.
	checkedWith *keySet
}

// Prepare returns the Verifier for a section, which may be nil, and takes from old what has not changed.
// It reads a new key set at once, and fails if it cannot. But while starting, a key server may be down:
// it may be starting too, and all requests that need no token can be served without it.
func Prepare(cfg *section.JWT, old *Verifier, starting bool) (*Verifier, error) {
	if cfg == nil {
		return nil, nil //nolint:nilnil // a nil Verifier is the one that is off
	}
	if old != nil && old.cfg == *cfg {
		return old, nil
	}
	v := &Verifier{cfg: *cfg}
	v.seen = otter.Must(&otter.Options[string, *token]{MaximumWeight: cacheBytes, Weigher: weigh})
	if old != nil && old.cfg.JWKS == cfg.JWKS {
		v.keys = old.keys
		return v, nil
	}
	var err error
	v.keys, err = openKeySource(*cfg)
	if err != nil && (!starting || !cfg.IsURL()) {
		return nil, err
	}
	return v, nil
}

// Start takes over from old, and keeps the keys fresh until [Verifier.Stop]. Either may be nil.
// It calls report with the result of each reading of the keys.
func (v *Verifier) Start(old *Verifier, report func(error)) {
	if v != nil && old != nil && v.keys == old.keys {
		wake(v.keys.reloaded)
		return
	}
	old.Stop()
	if v == nil {
		report(nil)
		return
	}
	v.keys.start(report)
}

// Stop ends the refreshing. The last keys go on being used.
func (v *Verifier) Stop() {
	if v != nil {
		v.keys.stop()
	}
}

// Labels returns the claims of a request's bearer token, or nil unless that is valid now. It never waits.
func (v *Verifier) Labels(h http.Header) Labels {
	if v == nil {
		return nil
	}
	text, isBearer := strings.CutPrefix(label.Authorization(h.Get("Authorization")), "Bearer ")
	if !isBearer {
		return nil
	}
	keys := v.keys.current.Load()
	t, ok := v.seen.GetIfPresent(text)
	if !ok || t.checkedWith != keys {
		t = v.verify(text, keys)
		if t == nil {
			return nil
		}
		v.seen.Set(strings.Clone(text), t)
	}
	if !t.validAt(time.Now()) {
		return nil
	}
	return t.labels
}

func (t *token) validAt(now time.Time) bool {
	early := t.notBefore != nil && now.Add(clockSkew).Before(t.notBefore.Time())
	expired := t.expires != nil && !now.Before(t.expires.Time())
	return !early && !expired
}

// checkedClaims decide whether a token is valid. The others may have any type: many issuers make sub a number.
type checkedClaims struct {
	Issuer    string               `json:"iss"`
	Audience  josejwt.Audience     `json:"aud"`
	NotBefore *josejwt.NumericDate `json:"nbf"`
	Expiry    *josejwt.NumericDate `json:"exp"`
}

// verify checks all that does not depend on the time, and returns nil if anything is wrong.
func (v *Verifier) verify(text string, keys *keySet) *token {
	payload := v.signedPayload(text, keys)
	var checked checkedClaims
	if josejson.Unmarshal(payload, &checked) != nil { // unlike encoding/json, it does not take "Exp" for "exp"
		return nil
	}
	otherIssuer := v.cfg.Issuer != "" && checked.Issuer != v.cfg.Issuer
	otherAudience := v.cfg.Audience != "" && !checked.Audience.Contains(v.cfg.Audience)
	if otherIssuer || otherAudience {
		return nil
	}
	var claims map[string]any
	decoder := json.NewDecoder(bytes.NewReader(payload))
	decoder.UseNumber() // an id may be too long for a float
	if decoder.Decode(&claims) != nil {
		return nil
	}
	t := &token{labels: Labels{}, notBefore: checked.NotBefore, expires: checked.Expiry, checkedWith: keys}
	t.labels.add(label.JWTPrefix, claims)
	return t
}

// signedPayload returns a token's payload, or nil unless one of the keys signed it.
func (v *Verifier) signedPayload(text string, keys *keySet) []byte {
	signed, err := jose.ParseSignedCompact(text, []jose.SignatureAlgorithm{
		jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
		jose.ES256, jose.ES384, jose.ES512, jose.EdDSA, jose.HS256, jose.HS384, jose.HS512,
	})
	if err != nil {
		return nil
	}
	header := signed.Signatures[0].Header
	known := false
	for _, key := range keys.keys {
		if header.KeyID != "" && key.KeyID != "" && key.KeyID != header.KeyID {
			continue
		}
		known = known || key.KeyID != "" && key.KeyID == header.KeyID
		// For a key that names no algorithm, Verify accepts only those of the key's type.
		if key.Algorithm != "" && key.Algorithm != header.Algorithm {
			continue
		}
		if payload, err := signed.Verify(key.Key); err == nil {
			return payload
		}
	}
	if !known {
		wake(v.keys.missed)
	}
	return nil
}

// add gives a label to each claim that is text, a number or a boolean, also within objects.
// A claim that is itself called "a.b" comes before the b within a.
func (l Labels) add(prefix string, claims map[string]any) {
	for name, claim := range claims {
		if object, ok := claim.(map[string]any); ok {
			l.add(prefix+name+".", object)
		}
	}
	for name, claim := range claims {
		switch claim := claim.(type) {
		case string:
			l[prefix+name] = claim
		case json.Number:
			l[prefix+name] = claim.String()
		case bool:
			l[prefix+name] = strconv.FormatBool(claim)
		}
	}
}

func weigh(text string, t *token) uint32 {
	size := entryBytes + len(text)
	for name, value := range t.labels {
		size += labelBytes + len(name) + len(value)
	}
	return uint32(min(size, cacheBytes)) //nolint:gosec // it is positive, and at most cacheBytes
}
