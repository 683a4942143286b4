package fusehttp

import (
	"net/http"
	"net/netip"
	"strings"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/httpguard"
)

// guardFor returns the guard with the labels and the cost of r, or a problem with a body that its rules need.
// If it reads the body, it returns a copy of r from which all of that can be read again.
func (m *middleware) guardFor(
	w http.ResponseWriter, r *http.Request, client netip.Addr,
) (fusebox.Guard, *http.Request, *httpguard.Problem) {
	g := m.guard
	if m.opts.Cost != nil {
		g = g.Cost(m.opts.Cost(r))
	}
	var body *httpguard.Body
	var problem *httpguard.Problem
	labelled := httpguard.WithLabels(m.cors.Mark(g, r), func(name string) string {
		if value := ownLabel(m.opts.Label, r, name); value != "" {
			return value
		}
		if httpguard.IsBodyLabel(name) && g.Label(name) == "" {
			if body == nil {
				body, r = m.readBody(w, r)
			}
			value, unreadable := body.Label(name)
			if unreadable != nil && g.Enforces(name) {
				problem = unreadable
			}
			return value
		}
		if httpguard.IsTierHeader(g, name) && !httpguard.IsTrusted(r.RemoteAddr, m.opts.TrustedProxies) {
			return ""
		}
		if name == "ip" {
			return clientip.Text(client, r.RemoteAddr)
		}
		if name == "route" {
			return routeOf(r, m.next).pattern
		}
		if param, ok := strings.CutPrefix(name, "path."); ok {
			return routeOf(r, m.next).param(r, param)
		}
		return httpguard.Label(r, name, m.opts.TrustedProxies)
	})
	return labelled, r, problem
}

func (m *middleware) readBody(w http.ResponseWriter, r *http.Request) (*httpguard.Body, *http.Request) {
	readStall, _ := m.stallTimeouts(r.Context())
	upload := httpguard.NewUpload(w, r, readStall)
	body := httpguard.ReadBody(r, upload)
	if upload != nil {
		upload.LimitDrain() // in case it is rejected unread
		r = r.WithContext(r.Context())
		r.Body = upload
	}
	return body, r
}

func (m *middleware) sourceOf(r *http.Request) fusebox.Source {
	client, _ := clientip.Parse(r.RemoteAddr) // one on a Unix socket has no address
	if trusted := clientip.Trusted(m.opts.TrustedProxies); len(trusted) > 0 {
		client = trusted.Behind(client, r.Header["X-Forwarded-For"])
	}
	return httpguard.SourceOf(r, client)
}

// guardFor returns the guard with the labels and the cost of r.
func (t *transport) guardFor(r *http.Request) fusebox.Guard {
	g := t.guard
	if t.opts.Guard != nil {
		g = t.opts.Guard(r)
	}
	if t.opts.Cost != nil {
		g = g.Cost(t.opts.Cost(r))
	}
	return httpguard.WithLabels(g, func(name string) string {
		switch value := ownLabel(t.opts.Label, r, name); {
		case value != "":
			return value
		case name == "host" && r.URL.Scheme == "https":
			return httpguard.Host(r.URL.Host, "443")
		case name == "host":
			return httpguard.Host(r.URL.Host, "80")
		}
		return httpguard.Label(r, name, nil)
	})
}

func ownLabel(label func(*http.Request, string) string, r *http.Request, name string) string {
	if label == nil {
		return ""
	}
	return label(r, name)
}
