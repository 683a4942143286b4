package config

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/entrance"
	"github.com/fusebox/fusebox/internal/problem"
)

// A reference is a key whose value names another file.
type reference struct {
	path problem.Path
	name *string
}

func (f File) references() []reference {
	var all []reference
	for name, p := range f.Rules.Guards {
		if room := p.WaitingRoom; room != nil && room.Page != "" {
			all = append(all, reference{problem.Path{"guards", name, "waiting_room", "page"}, &room.Page})
		}
	}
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

// locateFiles makes each relative path absolute, from the folder of the file that has it.
func (f File) locateFiles(folderOf func(file string) string) error {
	for _, file := range f.references() {
		if filepath.IsAbs(*file.name) {
			continue
		}
		namedIn, _ := f.sources.locate(f.top.find(file.path).line)
		absolute, err := filepath.Abs(filepath.Join(folderOf(namedIn), *file.name))
		if err != nil {
			return fmt.Errorf("%s: %w", namedIn, err)
		}
		*file.name = absolute
	}
	return nil
}

// MissingFiles lists the files and the secrets that the rules name and this machine lacks.
func (f File) MissingFiles() problem.List {
	var missing problem.List
	for _, file := range f.references() {
		if _, err := os.Stat(*file.name); err != nil {
			missing.Addf(file.path, "serve needs this file: %v", err)
		}
	}
	for name, p := range f.Rules.Guards {
		if p.WaitingRoom == nil || p.WaitingRoom.SecretEnv == "" {
			continue
		}
		if _, err := entrance.SecretIn(p.WaitingRoom.SecretEnv); err != nil {
			missing.Addf(problem.Path{"guards", name, "waiting_room", "secret_env"}, "serve needs this secret: %v", err)
		}
	}
	return missing
}
