package config

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/problem"
)

// expandVariables fills in the environment's variables, in the few values that take them.
func (f File) expandVariables(r *report) {
	fill := func(text string, keys ...string) string {
		if !strings.Contains(text, "${") {
			return text
		}
		expanded, err := expand(text)
		if at := r.top.find(problem.Path(keys)); err != nil && !at.failed {
			r.failf(at, "%v", err)
		}
		return strings.TrimSpace(expanded) // a secret read from a file often ends in a newline
	}
	if f.Decide != nil {
		f.Decide.Listen = fill(f.Decide.Listen, "decide", "listen")
	}
	if f.Proxy == nil {
		return
	}
	f.Proxy.Listen = fill(f.Proxy.Listen, "proxy", "listen")
	for name, up := range f.Proxy.Upstreams {
		up.URL = fill(up.URL, "proxy", "upstreams", name, "url")
		for i, text := range up.URLs {
			up.URLs[i] = fill(text, "proxy", "upstreams", name, "urls", strconv.Itoa(i))
		}
		for header, value := range up.Headers {
			up.Headers[header] = fill(value, "proxy", "upstreams", name, "headers", header)
		}
		f.Proxy.Upstreams[name] = up
	}
}

var variable = regexp.MustCompile(`\$\$\{|\$\{([A-Za-z_]\w*)(:-[^}]*)?\}|\$\{`)

// expand replaces ${NAME}, ${NAME:-default} and $${. Its errors quote only names, since the text may be a secret.
func expand(text string) (expanded string, err error) {
	expanded = variable.ReplaceAllStringFunc(text, func(match string) string {
		parts := variable.FindStringSubmatch(match)
		name, fallback := parts[1], parts[2]
		value, set := os.LookupEnv(name)
		switch {
		case match == "$${":
			return "${"
		case name == "" || strings.Contains(fallback, "${"):
			err = errors.New("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
		case value == "" && fallback != "":
			return strings.TrimPrefix(fallback, ":-")
		case !set:
			err = fmt.Errorf("the environment variable %[1]s is not set; set it, or give a default as in ${%[1]s:-value}", name)
		}
		return value
	})
	return expanded, err
}
