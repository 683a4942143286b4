package proxy

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"hash"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/jwt"
	"github.com/fusebox/fusebox/internal/proxy/lastgood"
	"github.com/fusebox/fusebox/internal/proxy/route"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

// maxFileSize bounds a certificate, a key or a fallback's file.
const maxFileSize = 1 << 20

// A snapshot is one version of the proxy section, with guards pinned to the rules of the
// same version. It is immutable once active, and a request uses one from start to end.
type snapshot struct {
	cfg         section.Proxy
	table       *route.Table
	routes      []compiledRoute // in the order of cfg.Routes
	certificate *tls.Certificate
	tokens      *jwt.Verifier
	cors        httpguard.CORS
	upstreams   map[string]*upstream.Upstream
	lastGood    *lastgood.Store                 // nil unless a route uses it
	probed      map[string][]*upstream.Upstream // by guard
	labels      []loggedLabel                   // that the access log records
	files       [sha256.Size]byte               // a hash of all the files read
}

type compiledRoute struct {
	*section.Route
	guard     fusebox.Guard
	to        []*upstream.Upstream
	fallbacks []fallback
	// entrance is the first waiting room among its guards, or nil.
	entrance *entrance.Entrance
	// bodyGuards are those of its guards and its upstreams' whose rules use a field of the body.
	bodyGuards []fusebox.Guard
	// mayRepeat is set if a request could get a second attempt.
	mayRepeat bool
	// mayUseHTTP2 is set if any of its upstreams may.
	mayUseHTTP2 bool
	// streamIdle is, by upstream, the shorter stream_idle of its guard and the route's. It is nil if none has one.
	streamIdle map[string]time.Duration
	// keepFor is the longest last_good of its fallbacks, and keyLabels are the labels that such responses are kept by.
	keepFor   time.Duration
	keyLabels []string
}

// A builder builds a snapshot, and collects its problems.
type builder struct {
	*snapshot
	proxy    *Proxy
	rules    fusebox.Rules
	old      *snapshot
	contents map[string][]byte
	hash     hash.Hash
	problems problem.List
}

// compile does all of a reload that can fail, and changes nothing.
func (p *Proxy) compile(cfg section.Proxy, rules fusebox.Rules, old *snapshot) (*snapshot, error) {
	table, problems := section.Compile(cfg, rules)
	if len(problems) > 0 {
		return nil, problems
	}
	b := builder{
		snapshot: &snapshot{cfg: cfg, table: table, probed: map[string][]*upstream.Upstream{}, labels: loggedLabels(rules)},
		proxy:    p, rules: rules, old: old, contents: map[string][]byte{}, hash: sha256.New(),
	}
	at := problem.Path{"proxy"}
	if cfg.TLS != nil {
		b.certificate = b.keyPair(at.To("tls"), cfg.TLS.Cert, cfg.TLS.Key)
	}
	var err error
	b.tokens, err = jwt.Prepare(cfg.JWT, old.tokens, old.table == nil)
	if err != nil {
		b.problems.Addf(at.To("jwt", "jwks"), "%v", err)
	}
	b.cors = cfg.CORS.Compile()
	b.upstreams = map[string]*upstream.Upstream{}
	for _, name := range slices.Sorted(maps.Keys(cfg.Upstreams)) {
		b.upstreams[name] = b.upstream(at.To("upstreams", name), name, cfg.Upstreams[name])
	}
	for i := range cfg.Routes {
		b.routes = append(b.routes, b.route(at.To("routes", strconv.Itoa(i)), &cfg.Routes[i]))
	}
	b.hash.Sum(b.files[:0])
	return b.snapshot, b.problems.Err()
}

func (b *builder) route(at problem.Path, r *section.Route) compiledRoute {
	compiled := compiledRoute{Route: r}
	for _, name := range r.To {
		compiled.to = append(compiled.to, b.upstreams[name])
	}
	compiled.streamIdle = b.streamIdle(r)
	compiled.mayUseHTTP2 = slices.ContainsFunc(compiled.to, (*upstream.Upstream).MayUseHTTP2)
	compiled.mayRepeat = len(r.To) > 1 || b.rules.Guards[r.Guard].Retry != nil || b.rules.Guards[b.cfg.Upstreams[r.To[0]].Guard].Retry != nil
	for i := range r.Fallback {
		compiled.keepFor = max(compiled.keepFor, r.Fallback[i].LastGood)
		compiled.fallbacks = append(compiled.fallbacks, b.fallback(at.To("fallback", strconv.Itoa(i)), &r.Fallback[i]))
	}
	return compiled
}

func (b *builder) streamIdle(r *section.Route) (byUpstream map[string]time.Duration) {
	outer := b.rules.Guards[r.Guard].StreamIdle
	for _, name := range r.To {
		inner := b.rules.Guards[b.cfg.Upstreams[name].Guard].StreamIdle
		if outer == 0 && inner == 0 {
			continue
		}
		if byUpstream == nil {
			byUpstream = map[string]time.Duration{}
		}
		byUpstream[name] = min(cmp.Or(outer, inner), cmp.Or(inner, outer))
	}
	return byUpstream
}

// start pins the guards, and takes over from old. Call it once box has the snapshot's rules.
func (s *snapshot) start(box *fusebox.Box, old *snapshot) {
	declared := s.declaredUpstreams()
	for i, guard := range box.SetUpstreams(declared) {
		up := s.upstreams[declared[i].Name]
		up.Guard = guard
		up.Start(box, old.upstreams[up.Name])
	}
	for guard, upstreams := range s.probed {
		box.Guard(guard).SetProbe(probe(upstreams))
	}
	for i := range s.routes {
		r := &s.routes[i]
		if r.Guard != "" {
			r.guard = box.Guard(r.Guard).Pin()
		}
		for _, g := range r.guards() {
			r.entrance = cmp.Or(r.entrance, g.Entrance())
		}
		r.bodyGuards = slices.DeleteFunc(r.guards(), func(g fusebox.Guard) bool {
			return !slices.ContainsFunc(g.Labels(), httpguard.IsBodyLabel)
		})
		if r.keepFor > 0 {
			if s.lastGood = cmp.Or(s.lastGood, old.lastGood); s.lastGood == nil {
				s.lastGood = lastgood.New()
			}
			r.keyLabels = r.callerLabels()
		}
	}
}

// declaredUpstreams tells which guards lead to which upstreams.
func (s *snapshot) declaredUpstreams() (all []fusebox.Upstream) {
	routes := map[string][]string{}
	for _, r := range s.cfg.Routes {
		for _, name := range r.To {
			if r.Guard != "" {
				routes[name] = append(routes[name], r.Guard)
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.upstreams)) {
		all = append(all, fusebox.Upstream{Name: name, Guard: s.cfg.Upstreams[name].Guard, Routes: routes[name]})
	}
	return all
}

// guards lists the route's guard and its upstreams'.
func (r *compiledRoute) guards() []fusebox.Guard {
	guards := []fusebox.Guard{r.guard}
	for _, up := range r.to {
		guards = append(guards, up.Guard)
	}
	return guards
}

// release ends the probes, look-ups and connections that next has not taken over.
func (s *snapshot) release(next *snapshot) {
	for guard, upstreams := range s.probed {
		if next.probed[guard] == nil {
			upstreams[0].Guard.SetProbe(nil)
		}
	}
	for name, up := range s.upstreams {
		up.Stop(next.upstreams[name])
	}
	if s.lastGood != nil && next.lastGood == nil {
		s.lastGood.Close()
	}
}

func (b *builder) keyPair(at problem.Path, certFile, keyFile string) *tls.Certificate {
	cert, certOK := b.read(at.To("cert"), certFile)
	key, keyOK := b.read(at.To("key"), keyFile)
	pair, err := tls.X509KeyPair(withoutBOM(cert), withoutBOM(key))
	if err != nil && certOK && keyOK {
		b.problems.Addf(at, "%s and %s are not a certificate and its key in PEM: %v", certFile, keyFile, err)
	}
	return &pair
}

// read reads a file once, however many routes name it.
func (b *builder) read(at problem.Path, path string) ([]byte, bool) {
	if data, ok := b.contents[path]; ok {
		return data, true
	}
	data, err := readFile(path)
	if err != nil {
		b.problems.Addf(at, "%v", err)
		return nil, false
	}
	b.contents[path] = data
	b.hash.Write(data)
	return data, true
}

func readFile(path string) (data []byte, err error) {
	// Opening a pipe could block for ever.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", path)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if data, err = io.ReadAll(io.LimitReader(file, maxFileSize+1)); len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is over 1 MiB", path)
	}
	return data, err
}
