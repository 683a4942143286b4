// Package panel is the dashboard and the admin API of a Box, as one [http.Handler].
//
// It finds its own routes under any prefix, with or without [http.StripPrefix]:
//
//	mux.Handle("/fusebox/", panel.New(box, nil))
//
// It is read-only, and only for its own machine, unless [Options] give it a token or say
// that the service does its own authorisation. api/v1/openapi.json describes the API.
package panel

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/health"
)

// Options say who may use a panel. With none, nobody may write, and only
// loopback peers that no proxy forwarded may read.
type Options struct {
	// Token, if set, is needed to read and to write, as "Authorization: Bearer TOKEN".
	// The dashboard asks for it.
	Token string
	// Identify, if set, says who sent a request, such as by a session's cookie or a token of their own.
	// One that it does not know is refused, unless it has the Token, which is an operator's.
	Identify func(*http.Request) (Identity, bool)
	// Authorized says that the service lets only operators reach the panel,
	// so that they may read and write without a token. Token and Identify come before it.
	Authorized bool
	// Hosts lists the panel's host names, besides localhost and IP addresses.
	// Without a Token, another name may be a hostile page's own, pointed here by
	// DNS rebinding: it cannot read over loopback, nor write over plain HTTP.
	Hosts []string
	// Sections returns the rest of the rules file as YAML, for the Rules view
	// to show after the Box's own rules. It must leave out secrets.
	Sections func() string
}

// New returns the panel of box. Nil options are the defaults.
//
// From now on it reads the Box's status once a second, so that the charts have
// history when somebody looks. That ends when the handler is no longer reachable.
func New(box *fusebox.Box, opts *Options) http.Handler {
	if opts == nil {
		opts = &Options{}
	}
	return &panel{
		box:      box,
		gate:     gateOf(opts),
		history:  startHistory(box),
		watcher:  health.NewWatcher(box),
		sections: opts.Sections,
	}
}

type panel struct {
	box       *fusebox.Box
	gate      adminapi.Gate
	history   *history
	watcher   *health.Watcher
	sections  func() string
	ruleCache ruleCache
	changing  sync.Mutex // between checking what a change replaces and making it
}

const (
	// clientTimeout is how long a client has to send its request and read the response.
	clientTimeout = 30 * time.Second

	contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)

func (p *panel) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// A writer that middleware has wrapped may not take deadlines. The server's own then apply.
	control, deadline := http.NewResponseController(w), time.Now().Add(clientTimeout)
	_ = control.SetReadDeadline(deadline)
	_ = control.SetWriteDeadline(deadline)

	w.Header().Set("Content-Security-Policy", contentPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Referrer-Policy", "same-origin")
	w.Header().Set("Cache-Control", "no-store")

	// The prefix is unknown, so routes match on the end of the path.
	urlPath := "/" + r.URL.Path
	routes := p.routes()
	i := slices.IndexFunc(routes, func(rt route) bool { return strings.HasSuffix(urlPath, rt.path) })
	var failure *adminapi.Problem
	if i >= 0 {
		failure = p.serveRoute(w, r, routes[i])
	} else {
		failure = servePage(w, r)
	}
	if failure != nil {
		failure.Send(w)
	}
}

// checkMethod refuses a request whose method is not the one allowed. GET includes HEAD.
func checkMethod(w http.ResponseWriter, r *http.Request, allowed string) *adminapi.Problem {
	if r.Method == allowed || r.Method == http.MethodHead && allowed == http.MethodGet {
		return nil
	}
	w.Header().Set("Allow", allowed)
	return adminapi.Problemf(adminapi.WrongMethod, "use %s here", allowed)
}
