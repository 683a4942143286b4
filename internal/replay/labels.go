package replay

import (
	"cmp"
	"net/http"
	"slices"
	"strings"

	"github.com/fusebox/fusebox/internal/config"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/label"
)

// loggedLabels lists the labels to look for in each line: all but those that come from the
// request itself or from its route. The proxy logs a secret compound key whole, as well as in parts.
func loggedLabels(file config.File, against *config.File) []string {
	var labels []string
	for _, f := range []*config.File{&file, cmp.Or(against, &file)} {
		for _, limit := range f.Rules.Limits {
			parts := label.Split(limit.By)
			if labels = append(labels, parts...); limit.Tiers != nil {
				labels = append(labels, limit.Tiers.By)
			}
			if fingerprint.Secret(limit.By) {
				labels = append(labels, strings.Join(parts, ", "))
			}
		}
	}
	slices.Sort(labels)
	return slices.DeleteFunc(slices.Compact(labels), func(name string) bool {
		return slices.Contains([]string{"ip", "method", "host", "route"}, name) || strings.HasPrefix(name, "path.") && !isCompound(name)
	})
}

func isCompound(by string) bool { return strings.Contains(by, ",") }

// key returns a step's key under a limit, and whether the log can tell it.
func (sim *simulation) key(s *step, l *admission.Limit) (key string, known bool) {
	if !isCompound(l.By) {
		return sim.value(s, l.By)
	}
	if i, ok := sim.labels[l.By]; ok && s.Labels[i].Known {
		return s.Labels[i].Text, true
	}
	known = true
	key = admission.KeyOf(l.By, func(part string) string {
		value, told := sim.value(s, part)
		known = known && told
		return value
	})
	return admission.Redact(l.By, key), known
}

// value returns a label of a step, and whether the log can tell it.
func (sim *simulation) value(s *step, name string) (value string, known bool) {
	if s.named && name != "" {
		value, known = s.Decision.Labels[name]
		if _, isLogged := sim.labels[name]; !isLogged {
			return value, known
		}
	}
	switch name {
	case "":
		return "", true
	case "ip":
		return s.client, s.client != ""
	case "method", "host":
		value = httpguard.Label(&http.Request{Method: s.Method, Host: s.Host}, name, nil)
		return value, value != ""
	case "route":
		if sim.routeGuards == nil {
			return "", false
		}
		return sim.patterns[s.match.Index], true
	}
	if wildcard, ok := strings.CutPrefix(name, "path."); ok {
		// With --guard, a route that lacks the wildcard says nothing of what the guard's real callers send.
		value = s.match.Value(wildcard)
		return value, value != "" || sim.routeGuards != nil
	}
	v := s.Labels[sim.labels[name]]
	return admission.Redact(name, v.Text), v.Known
}
