package config

import (
	"os"
	"strconv"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/problem"
)

// A reference is a key whose value names another file.
type reference struct {
	path problem.Path
	name *string
}

func (f File) references() []reference {
	var all []reference
	addKeySet := func(owner string, jwt *section.JWT) {
		if jwt != nil && !jwt.IsURL() {
			all = append(all, reference{problem.Path{owner, "jwt", "jwks"}, &jwt.JWKS})
		}
	}
	if f.Decide != nil {
		addKeySet("decide", f.Decide.JWT)
	}
	if f.Proxy == nil {
		return all
	}
	addKeySet("proxy", f.Proxy.JWT)
	add := func(name *string, keys ...string) {
		if *name != "" {
			all = append(all, reference{problem.Path{"proxy"}.To(keys...), name})
		}
	}
	if tls := f.Proxy.TLS; tls != nil {
		add(&tls.Cert, "tls", "cert")
		add(&tls.Key, "tls", "key")
	}
	for name, upstream := range f.Proxy.Upstreams {
		if tls := upstream.TLS; tls != nil {
			add(&tls.CA, "upstreams", name, "tls", "ca")
			add(&tls.Cert, "upstreams", name, "tls", "cert")
			add(&tls.Key, "upstreams", name, "tls", "key")
		}
	}
	for i, r := range f.Proxy.Routes {
		for j := range r.Fallback {
			add(&r.Fallback[j].File, "routes", strconv.Itoa(i), "fallback", strconv.Itoa(j), "file")
		}
	}
	return all
}

// MissingFiles lists the files that the proxy and decide sections name and this machine lacks.
func (f File) MissingFiles() problem.List {
	var missing problem.List
	for _, file := range f.references() {
		if _, err := os.Stat(*file.name); err != nil {
			missing.Addf(file.path, "serve needs this file: %v", err)
		}
	}
	return missing
}
