package jwt

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/testkit/jwttest"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

type claims = jwttest.Claims

func inFile(t *testing.T, set []byte) *section.JWT {
	path := filepath.Join(t.TempDir(), "jwks.json")
	webtest.Must(t, os.WriteFile(path, set, 0o600))
	return &section.JWT{JWKS: path, Issuer: jwttest.Issuer, Audience: jwttest.Audience}
}

func fromFile(t *testing.T, set []byte) *Verifier {
	v, err := Prepare(inFile(t, set), nil, true)
	webtest.Must(t, err)
	return v
}

func labelsOf(v *Verifier, token string) Labels {
	return v.Labels(http.Header{"Authorization": {"Bearer " + token}})
}

// served starts a Verifier whose key server is in memory, so that it works in fake time.
func served(t *testing.T, first []byte, server http.Handler) (v *Verifier, failing *atomic.Bool) {
	v, failing = fromFile(t, first), new(atomic.Bool)
	network := new(webtest.Network)
	network.Serve(t, "id.example:80", server)
	v.keys.cfg.JWKS = "http://id.example/keys"
	v.keys.client.Transport = network.Client(t, "10.0.0.1").Transport
	v.Start(nil, func(err error) { failing.Store(err != nil) })
	t.Cleanup(v.Stop)
	return v, failing
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestClaimsAreLabels(t *testing.T) {
	key := jwttest.NewKey(t, "a")
	v := fromFile(t, append([]byte("\uFEFF"), jwttest.Set(t, key)...))
	token := key.Sign(t, claims{
		"sub": "Ann", "aud": []string{"other", "api"}, "id": int64(9007199254740993), "staff": true,
		"org": claims{"id": "inner", "plan": "pro"}, "org.id": "outer", "https://shop.example/plan": "free",
	})
	for _, line := range []string{"Bearer " + token, "bEARER \t " + token} {
		got := v.Labels(http.Header{"Authorization": {line}})
		for name, want := range map[string]string{
			"jwt.sub": "Ann", "jwt.id": "9007199254740993", "jwt.staff": "true", "jwt.org.plan": "pro",
			"jwt.org.id": "outer", "jwt.https://shop.example/plan": "free", "jwt.aud": "", "jwt.org": "",
		} {
			if got[name] != want {
				t.Errorf("%s is %q, want %q", name, got[name], want)
			}
		}
	}
}

func TestAClaimThatIsNotCheckedMayHaveAnyType(t *testing.T) {
	key := jwttest.NewKey(t, "a")
	v := fromFile(t, jwttest.Set(t, key))
	for name, c := range map[string]struct {
		claim any
		want  string
	}{
		"sub": {42, "42"},
		"jti": {7, "7"},
		"iat": {"2030-01-01T00:00:00Z", "2030-01-01T00:00:00Z"},
		"Exp": {"senior", "senior"},
	} {
		if got := labelsOf(v, key.Sign(t, claims{name: c.claim}))["jwt."+name]; got != c.want {
			t.Errorf("jwt.%s is %q, want %q", name, got, c.want)
		}
	}
}

func TestASecretThatIsTooShortToCheckATokenIsAnError(t *testing.T) {
	for _, c := range []struct {
		algorithm  string
		size, need int
	}{{"", 31, 32}, {"HS256", 6, 32}, {"HS384", 47, 48}, {"HS512", 32, 64}} {
		secret := base64.RawURLEncoding.EncodeToString(make([]byte, c.size))
		set := fmt.Appendf(nil, `{"keys": [{"kty": "oct", "alg": %q, "k": %q}]}`, c.algorithm, secret)
		_, err := Prepare(inFile(t, set), nil, true)
		want := fmt.Sprintf("has %d bytes, and needs at least %d", c.size, c.need)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v, want %q", c.algorithm, err, want)
		}
	}
}

func TestABadTokenGivesNoLabels(t *testing.T) {
	private, err := rsa.GenerateKey(rand.Reader, 2048)
	webtest.Must(t, err)
	as := func(id, algorithm string, key any) jwttest.Key {
		return jwttest.Key{Key: key, KeyID: id, Algorithm: algorithm}
	}
	key := as("a", "RS256", private)
	v := fromFile(t, jwttest.Set(t, key, as("bare", "", private)))
	good := key.Sign(t, nil)
	if labelsOf(v, good) == nil || labelsOf(v, as("bare", "PS256", private).Sign(t, nil)) == nil {
		t.Fatal("a good token gives no labels")
	}
	parts, encode := strings.Split(good, "."), base64.RawURLEncoding.EncodeToString
	edited := strings.Split(key.Sign(t, claims{"plan": "pro"}), ".")[1]
	for name, token := range map[string]string{
		"expired":                key.Sign(t, claims{"exp": time.Now().Unix() - 1}),
		"expired in 1970":        key.Sign(t, claims{"exp": 0}),
		"expiry in words":        key.Sign(t, claims{"exp": "never"}),
		"not yet valid":          key.Sign(t, claims{"nbf": time.Now().Unix() + 60}),
		"other issuer":           key.Sign(t, claims{"iss": "https://other.example"}),
		"no issuer":              key.Sign(t, claims{"iss": nil}),
		"other audience":         key.Sign(t, claims{"aud": "other"}),
		"unsigned":               encode([]byte(`{"alg":"none","kid":"a"}`)) + "." + parts[1] + ".",
		"without its signature":  parts[0] + "." + parts[1] + ".",
		"edited":                 parts[0] + "." + edited + "." + parts[2],
		"other algorithm":        as("a", "PS256", private).Sign(t, nil),
		"public key as a secret": as("bare", "HS256", x509.MarshalPKCS1PublicKey(&private.PublicKey)).Sign(t, nil),
		"other key":              jwttest.NewKey(t, "a").Sign(t, nil),
		"not a token":            "sk_live_1",
	} {
		for range 2 { // the second may come from the cache
			if got := labelsOf(v, token); got != nil {
				t.Errorf("%s: got %v", name, got)
			}
		}
	}
}

func TestASharedSecretCountsOnlyInAFile(t *testing.T) {
	secret := []byte(strings.Repeat("s", 32))
	set := fmt.Appendf(nil, `{"keys": [{"kty": "new"}, {"kty": "oct", "k": %q}]}`, base64.RawURLEncoding.EncodeToString(secret))
	if labelsOf(fromFile(t, set), jwttest.Key{Key: secret, Algorithm: "HS256"}.Sign(t, nil)) == nil {
		t.Error("a file's secret is not used")
	}
	server := new(jwttest.Server)
	server.Publish(set)
	if _, err := Prepare(&section.JWT{JWKS: webtest.Serve(t, server.ServeHTTP)}, nil, false); err == nil {
		t.Error("a published secret is used")
	}
}

func TestAKeySetThatCannotBeReadSaysWhy(t *testing.T) {
	for want, cfg := range map[string]*section.JWT{
		"not a JSON Web Key Set": inFile(t, []byte("-----BEGIN PUBLIC KEY-----")),
		"no key":                 inFile(t, []byte(`{"keys": []}`)),
		"over 1 MiB":             inFile(t, make([]byte, maxSetBytes+1)),
		"not a regular file":     {JWKS: t.TempDir()},
		"missing.json":           {JWKS: filepath.Join(t.TempDir(), "missing.json")},
		"status 503":             {JWKS: webtest.Serve(t, new(jwttest.Server).ServeHTTP) + "?key=hush"},
		"refused":                {JWKS: webtest.Refusing(t) + "?key=hush"},
	} {
		_, err := Prepare(cfg, nil, false)
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hush") {
			t.Errorf("got %v, want %q", err, want)
		}
		if _, err := Prepare(cfg, nil, true); (err == nil) != cfg.IsURL() {
			t.Errorf("%s, while starting: got %v", want, err)
		}
	}
}

func TestASeenTokenEndsWithItsExpiryOrItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, server := jwttest.NewKey(t, "a"), jwttest.NewKey(t, "b"), new(jwttest.Server)
		v, _ := served(t, jwttest.Set(t, a, b), server)
		server.Publish(jwttest.Set(t, b))
		tokens := []string{b.Sign(t, claims{"exp": time.Now().Unix() + 10}), a.Sign(t, nil), b.Sign(t, nil)}
		for ended, wait := range []time.Duration{9 * time.Second, time.Second, refreshEvery} {
			pass(wait)
			for i, token := range tokens {
				if valid := labelsOf(v, token) != nil; valid != (i >= ended) {
					t.Errorf("step %d: token %d is valid: %v", ended, i, valid)
				}
			}
		}
	})
}

func TestUnknownKeysAreLookedUpSeldom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b, server := jwttest.NewKey(t, "a"), jwttest.NewKey(t, "b"), new(jwttest.Server)
		server.Publish(jwttest.Set(t, a))
		v, _ := served(t, jwttest.Set(t, a), server)
		for i := range 600 {
			b.KeyID = fmt.Sprint(i)
			labelsOf(v, b.Sign(t, nil))
			pass(100 * time.Millisecond)
		}
		if n := server.Fetches.Load(); n > 7 {
			t.Errorf("%d fetches in a minute", n)
		}
		server.Publish(jwttest.Set(t, a, b))
		token := b.Sign(t, nil)
		labelsOf(v, token)
		pass(retryAfter)
		if labelsOf(v, token) == nil {
			t.Error("the new key was not learned")
		}
	})
}

func TestNoRequestWaitsForAKeyServerThatHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := jwttest.NewKey(t, "a")
		hangs := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		v, failing := served(t, jwttest.Set(t, a), hangs)
		start := time.Now()
		for range 2 {
			labelsOf(v, jwttest.NewKey(t, "b").Sign(t, nil))
			synctest.Wait()
		}
		if waited := time.Since(start); waited > 0 {
			t.Errorf("waited %v", waited)
		}
		pass(fetchTimeout)
		if !failing.Load() || labelsOf(v, a.Sign(t, nil)) == nil {
			t.Errorf("want the failure reported (%v), and the last keys used", failing.Load())
		}
	})
}

func TestTheLastKeysHoldUntilTheServerIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, server := jwttest.NewKey(t, "a"), new(jwttest.Server)
		v, failing := served(t, jwttest.Set(t, a), server)
		for _, broken := range [][]byte{nil, {}, []byte("<html>"), []byte(`{"keys": []}`)} {
			server.Publish(broken)
			pass(refreshEvery)
			if !failing.Load() || labelsOf(v, a.Sign(t, nil)) == nil {
				t.Errorf("%q: want the failure reported (%v), and the last keys used", broken, failing.Load())
			}
			server.Publish(jwttest.Set(t, a))
			pass(retryAfter)
			if failing.Load() {
				t.Errorf("%q: the recovery was not reported", broken)
			}
		}
	})
}

func TestTheCacheIsBounded(t *testing.T) {
	key := jwttest.NewKey(t, "a")
	v := fromFile(t, jwttest.Set(t, key))
	const room = 20_000
	v.seen.SetMaximum(room)
	for i := range 200 {
		if labelsOf(v, key.Sign(t, claims{"sub": fmt.Sprint(i)})) == nil {
			t.Fatalf("token %d gives no labels", i)
		}
	}
	v.seen.CleanUp()
	if n := v.seen.EstimatedSize(); n == 0 || n > room/entryBytes {
		t.Errorf("it holds %d tokens", n)
	}
}
