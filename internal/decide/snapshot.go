package decide

import (
	"fmt"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/jwt"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// A snapshot is one version of the decide section, with guards pinned to the rules of the
// same version. It is immutable once active, and a request uses one from start to end.
type snapshot struct {
	section.DecideTables
	cfg       section.Decide
	rules     fusebox.Rules
	guards    map[string]fusebox.Guard
	accessLog *accesslog.Writer // may be nil
	tokens    *jwt.Verifier
	cors      httpguard.CORS
	// These are in the order of cfg.Routes and cfg.Envoy.
	routeGuards []fusebox.Guard
	envoy       []envoyRule
}

type envoyRule struct {
	*section.EnvoyRule
	guard fusebox.Guard
	// entries gives, for each of the guard's labels, the index of the entry that supplies it, or -1.
	entries []int
}

// Prepare does all of a reload that can fail, and changes nothing. Call activate once the
// Box has the rules. Open permits stay open. Reloads must not overlap.
func (s *Server) Prepare(rules fusebox.Rules, cfg section.Decide) (activate func(), err error) {
	old := s.snapshot.Load()
	if old != nil && cfg.Address() != old.cfg.Address() {
		return nil, fmt.Errorf("decide.listen: moving from %s to %s needs a restart", old.cfg.Address(), cfg.Address())
	}
	tables, problems := section.CompileDecide(cfg, rules)
	if len(problems) > 0 {
		return nil, problems
	}
	var oldTokens *jwt.Verifier
	if old != nil {
		oldTokens = old.tokens
	}
	tokens, err := jwt.Prepare(cfg.JWT, oldTokens, old == nil)
	if err != nil {
		problems.Addf(problem.Path{"decide", "jwt", "jwks"}, "%v", err)
		return nil, problems
	}
	return func() {
		next := &snapshot{DecideTables: tables, cfg: cfg, rules: rules, tokens: tokens, cors: cfg.CORS.Compile()}
		tokens.Start(oldTokens, func(err error) { s.box.NoteJWKS("decide", err) })
		next.accessLog = s.accessLog
		next.pinGuards(s.box)
		s.snapshot.Store(next)
		s.box.NoteSection("decide", cfg)
	}, nil
}

func (s *snapshot) pinGuards(box *fusebox.Box) {
	s.guards = make(map[string]fusebox.Guard, len(s.rules.Guards))
	for name := range s.rules.Guards {
		s.guards[name] = box.Guard(name).Pin()
	}
	for _, r := range s.cfg.Routes {
		s.routeGuards = append(s.routeGuards, s.guards[r.Guard])
	}
	for i, r := range s.cfg.Envoy {
		rule := envoyRule{EnvoyRule: &s.cfg.Envoy[i], guard: s.guards[r.Guard]}
		for _, label := range rule.guard.Labels() {
			rule.entries = append(rule.entries, r.EntryFor(label))
		}
		s.envoy = append(s.envoy, rule)
	}
}

// settledLimits lists those of a guard's limits that take a real cost afterwards.
func (s *snapshot) settledLimits(guard string) (names []string) {
	for _, name := range s.rules.Guards[guard].Limits {
		if s.rules.Limits[name].Settle != "" {
			names = append(names, name)
		}
	}
	return names
}
