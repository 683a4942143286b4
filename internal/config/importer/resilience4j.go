package importer

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox/internal/problem"
)

// A module is one of Resilience4j's decorators, with the instances and configs that the files give it.
type module struct {
	name               string // relaxed
	convert            func(*guard, object)
	instances, configs map[string]*instance
}

// An instance is the settings under instances.NAME or configs.NAME.
type instance struct {
	at         position
	properties []property
	base       property // baseConfig
	inherited  bool
}

// Resilience4j converts Spring's YAML and .properties files. A later file overrides an earlier one.
func Resilience4j(sources []Source, profiles []string) (Result, error) {
	c := newConversion("Resilience4j")
	modules := []*module{ // the breaker needs to know the timeout, and the thread pool whether there is a bulkhead
		{name: "timelimiter", convert: (*guard).timeLimiter}, {name: "circuitbreaker", convert: (*guard).circuitBreaker},
		{name: "ratelimiter", convert: (*guard).rateLimiter}, {name: "retry", convert: (*guard).retry},
		{name: "bulkhead", convert: (*guard).semaphore}, {name: "threadpoolbulkhead", convert: (*guard).threadPool},
	}
	active, env := c.activeProperties(sources, profiles), environment{}
	env.add(active)
	for _, p := range active {
		if p.isResilience4j() {
			c.sortProperty(modules, env, p)
		}
	}

	guards := map[string]*guard{}
	for _, m := range modules {
		convert := func(name string, in *instance, layers []*instance) *guard {
			if guards[name] == nil {
				guards[name] = c.newGuard(name, in.at)
			}
			m.convert(guards[name], guards[name].inherit(env, layers))
			guards[name].save()
			return guards[name]
		}
		for _, name := range slices.Sorted(maps.Keys(m.instances)) {
			convert(name, m.instances[name], m.layers(c, name, m.instances[name]))
		}
		if in := m.configs["default"]; in != nil && in.inherited {
			c.notef(in.at, problem.Path{"guards"}, "Resilience4j also gives configs.default to each name that your code uses and a module's instances do not list. "+
				"Here such a name has no such rules. List it under instances, and import again.")
		}
		spare := slices.DeleteFunc(slices.Sorted(maps.Keys(m.configs)), func(name string) bool { return m.configs[name].inherited })
		for _, name := range spare {
			if in := m.configs[name]; m.instances[name] != nil {
				c.notef(in.at, guards[name].path(), "Left out: the %s config of this name, as the instance does not name it in baseConfig.", m.name)
			} else {
				g := convert(name, in, m.layers(c, name, in))
				c.notef(in.at, g.path(), "No instance uses the config of this name. Copy this guard for each name that your code gives it.")
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(guards)) {
		if g := guards[name]; (g.Breaker != nil || g.Retry != nil) && (g.Limits != nil || g.Bulkhead != nil) {
			c.notef(c.origins[[2]string(g.path())], nil, "A call that a limit or bulkhead rejects is not retried, and is no failure for the breaker. "+
				"In Spring's default order it was both, unless the lists of exceptions ruled it out.")
		}
	}
	return c.result(sources)
}

// sortProperty files resilience4j.MODULE.instances.NAME.KEY, and the same under configs.
func (c *conversion) sortProperty(modules []*module, env environment, p property) {
	var group *map[string]*instance
	for _, m := range modules {
		if len(p.path) > 3 && relaxed(p.path[1]) == m.name {
			group = map[string]*map[string]*instance{"instances": &m.instances, "backends": &m.instances, "limiters": &m.instances, "configs": &m.configs}[relaxed(p.path[2])]
		}
	}
	if group == nil || len(p.path) == 4 && p.value != "" {
		if p.value != "" {
			c.notef(p.at, nil, "Left out: %s (%s). Fusebox has no such setting.", strings.Join(p.path, "."), p.value)
		}
		return
	}
	if (*group)[p.path[3]] == nil {
		put(group, p.path[3], &instance{at: p.at})
	}
	in := (*group)[p.path[3]]
	if p.path = p.path[4:]; p.id() == "baseconfig" {
		in.base = p
		in.base.value, _ = c.expand(env, p)
	} else if p.value != "" {
		in.properties = append(in.properties, p)
	}
}

func (c *conversion) expand(env environment, p property) (value string, defaulted []string) {
	value, defaulted, err := env.expand(p.value)
	if err != nil {
		c.failf(p.at, "%s: %v", strings.Join(p.path, "."), err)
	}
	return strings.TrimSpace(value), defaulted
}

// layers returns an instance and the configs that it inherits from, the weakest first. Its parent is
// its baseConfig, else (for a circuit breaker only) the config of its own name, else the default config.
func (m *module) layers(c *conversion, name string, in *instance) []*instance {
	layers, fallback := []*instance{in}, m.configs["default"]
	for {
		parent := m.configs[in.base.value]
		switch named := in.base.value != ""; {
		case named && parent == nil:
			c.failf(in.base.at, "baseConfig: %s has no config %q", m.name, in.base.value)
		case named && slices.Contains(layers, parent):
			c.failf(in.base.at, "baseConfig: %q inherits from itself", in.base.value)
		case !named && m.name != "circuitbreaker":
			parent = fallback
		case !named && in == m.instances[name]:
			parent = cmp.Or(m.configs[name], fallback)
		case !named && fallback != nil && !slices.Contains(layers, fallback):
			c.notef(in.at, nil, "The breaker configs with no baseConfig do not inherit from configs.default, as in recent releases of Resilience4j. "+
				"If they do in yours, give them baseConfig: default and import again.")
		}
		if parent == nil || slices.Contains(layers, parent) {
			slices.Reverse(layers)
			return layers
		}
		in, parent.inherited = parent, true
		layers = append(layers, parent)
	}
}

// inherit merges layers into one object, and resolves its placeholders.
func (g *guard) inherit(env environment, layers []*instance) object {
	merged, layerOf := environment{}, map[string]int{}
	for i, layer := range layers {
		for _, p := range layer.properties {
			merged[p.id()], layerOf[p.id()] = p, i
		}
	}
	var settings []setting
	for _, id := range slices.Sorted(maps.Keys(merged)) {
		p := merged[id]
		key := strings.Join(p.path, ".")
		value, defaulted := g.expand(env, p)
		if defaulted != nil {
			g.notef(p.at, g.path(), "%s is %q, the default for when %s is not set. A rule reads no variables.", key, value, strings.Join(defaulted, " or "))
		}
		if value != "" {
			settings = append(settings, setting{key, p.at, &yaml.Node{Kind: yaml.ScalarNode, Value: value}, layerOf[id]})
		}
	}
	return g.newObject(layers[len(layers)-1].at, settings)
}
