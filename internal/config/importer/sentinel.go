package importer

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/problem"
)

// Sentinel converts lists of rules, as Sentinel for Java or for Go stores them. A rule's keys tell its kind.
func Sentinel(sources []Source) (Result, error) {
	c := newConversion("Sentinel")
	var resources []*resource
	var system []object
	byName := map[string]*resource{}
	for _, o := range c.sentinelRules(sources) {
		if o.has("triggerCount", "highestSystemLoad", "highestCpuUsage", "avgRt", "maxThread", "qps") {
			system = append(system, o)
			continue
		}
		name := o.text("resource")
		if name == "" {
			c.failf(o.at, "the rule has no resource; is this a list of Sentinel's rules?")
			continue
		}
		if byName[name] == nil {
			byName[name] = &resource{guard: c.newGuard(name, o.at), original: name}
			resources = append(resources, byName[name])
		}
		byName[name].add(o)
	}
	for _, r := range resources {
		r.finish()
	}
	if system != nil {
		c.systemRules(system)
	}
	return c.result(sources)
}

func (c *conversion) sentinelRules(sources []Source) (rules []object) {
	for _, source := range sources {
		if doc := c.jsonDocument(source); doc != nil {
			for _, item := range c.sentinelItems(source.name, doc) {
				rules = append(rules, c.sentinelRule(source.name, item))
			}
		}
	}
	return rules
}

// sentinelItems returns the rules in a list, or the one that a document is.
// Sentinel's dashboard replies with either under "data", beside whether the request succeeded.
func (c *conversion) sentinelItems(file string, doc *yaml.Node) []*yaml.Node {
	if doc.Kind == yaml.SequenceNode {
		return doc.Content
	}
	reply := c.object(file, doc)
	data, wrapped := reply.all["data"]
	if !reply.flag("success", true) {
		c.failf(reply.at, "this is an error from Sentinel's dashboard, and has no rules: %q", reply.text("msg"))
		return nil
	}
	switch {
	case !wrapped:
		return []*yaml.Node{doc}
	case data.node.Kind == yaml.SequenceNode:
		return data.node.Content
	}
	return []*yaml.Node{data.node}
}

// sentinelRule reads one rule. Sentinel's dashboard puts some kinds under "rule", beside the machine that they are for.
func (c *conversion) sentinelRule(file string, item *yaml.Node) object {
	o := c.object(file, item)
	if inner, wrapped := o.all["rule"]; wrapped && inner.node.Kind == yaml.MappingNode {
		return c.object(file, inner.node)
	}
	return o
}

// A resource is the guard of all the rules that name one of Sentinel's resources.
type resource struct {
	*guard
	original string
	// callers are those that flow rules name, and others the limits that are for all other callers.
	callers, others []string
	breakerFrom     position
}

func (r *resource) add(o object) {
	if o.flag("regex", false) {
		r.notef(o.lineOf("regex"), r.path(), "A guard's name is not a pattern. Copy this guard and its limits for each resource that the pattern matches.")
	}
	var path problem.Path
	switch {
	case o.has("resourceMode", "intervalSec", "paramItem", "burst"):
		r.notef(o.at, r.path(), "Left out: a gateway flow rule. Write it as a route of the proxy, with a limit by ip, header.X or query.X.")
		return
	case o.has("retryTimeoutMs"):
		path = r.goBreaker(o)
	case o.has("timeWindow", "slowRatioThreshold", "minRequestAmount", "statIntervalMs"):
		path = r.javaBreaker(o)
	case o.has("threshold") && o.has("paramIndex", "paramKey", "specificItems", "durationInSec", "burstCount"):
		path = r.goParameter(o)
	case o.has("threshold") && o.has("metricType") && !o.has("controlBehavior"): // an isolation rule
		o.whole("metricType", 0, 0, 0)
		r.limitConcurrency(o.at, o.whole("threshold", 0, 0, maxNumber))
	case o.has("threshold"):
		path = r.goFlow(o)
	case o.has("count") && o.has("paramIdx"):
		path = r.javaParameter(o)
	case o.has("count"):
		path = r.javaFlow(o)
	case o.has("limitApp") && !o.has("grade", "controlBehavior"):
		path = r.authority(o)
	default:
		r.failf(o.at, "the rule for %s has no count or threshold", r.original)
	}
	if path == nil {
		path = r.path()
	}
	finishRule(o, path)
}

func finishRule(o object, path problem.Path) {
	o.ignore("id", "app", "ip", "port", "gmtCreate", "gmtModified")
	o.finish(path)
}

// finish settles what depends on all of the resource's rules.
func (r *resource) finish() {
	for _, name := range r.others {
		l := r.rules.Limits[name]
		for _, caller := range r.callers {
			put(&l.Overrides, caller, fusebox.Rate{Unlimited: true})
		}
		r.rules.Limits[name] = l
	}
	r.finishBreaker()
	r.save()
}

func (o object) millis(key string, def, least int64) time.Duration {
	return time.Duration(o.whole(key, def, least, maxNumber)) * time.Millisecond
}

func (o object) seconds(key string, def, least int64) time.Duration {
	return time.Duration(o.whole(key, def, least, maxNumber)) * time.Second
}

// systemRules become one guard. As in Sentinel, the lowest value of each threshold counts.
func (c *conversion) systemRules(rules []object) {
	g := c.newGuard("system", rules[0].at)
	c.notef(rules[0].at, g.path(), "System rules cover all inbound calls: put this guard around them, outside each resource's own.")
	metrics := []string{"highestSystemLoad", "avgRt", "maxThread", "qps", "highestCpuUsage"} // by Go's metricType
	lowest, from := map[string]float64{}, map[string]position{}
	for _, o := range rules {
		read := func(metric, key string) {
			n := o.number(key, -1, -maxNumber, maxNumber)
			if old, ok := lowest[metric]; n >= 0 && (!ok || n < old) {
				lowest[metric], from[metric] = n, o.lineOf(key)
			}
		}
		for _, metric := range metrics {
			read(metric, metric)
		}
		read(metrics[o.whole("metricType", 0, 0, int64(len(metrics)-1))], "triggerCount")
		if o.whole("strategy", -1, -1, 1) == 1 {
			c.notef(o.lineOf("strategy"), g.path(), "Left out: the BBR strategy. A bulkhead with max: auto is the nearest.")
		}
		finishRule(o, g.path())
	}
	if qps, ok := lowest["qps"]; ok {
		g.addWindow("", from["qps"], fusebox.Limit{Rate: fusebox.Rate{N: int64(qps), Per: time.Second}})
	}
	if threads, ok := lowest["maxThread"]; ok {
		g.limitConcurrency(from["maxThread"], int64(threads))
		if slices.ContainsFunc(rules, func(o object) bool { return o.has("maxThread") }) {
			c.notef(from["maxThread"], g.path("bulkhead"), "Sentinel for Java admits one call more than maxThread.")
		}
	}
	if cpu, ok := lowest["highestCpuUsage"]; ok && cpu <= 1 {
		g.Switch = g.name
		put(&c.rules.Switches, g.name, fusebox.Plan{OffWhen: &fusebox.Trouble{CPUAbove: max(percent(100*cpu), leastRatio)}, RestoreAfter: new(time.Duration(0))})
	} else if ok {
		c.notef(from["highestCpuUsage"], g.path(), "Left out: a CPU usage of %s, which is never reached. It is a share from 0 to 1.", spell(cpu))
	}
	var left []string
	var at position
	for _, metric := range metrics[:2] {
		if n, ok := lowest[metric]; ok {
			left, at = append(left, metric+" ("+spell(n)+")"), from[metric]
		}
	}
	if left != nil {
		g.Bulkhead = cmp.Or(g.Bulkhead, &fusebox.Bulkhead{Max: fusebox.Auto})
		c.notef(at, g.path("bulkhead"), "Left out: %s. The nearest is max: auto, which sheds load when latency rises.", strings.Join(left, ", "))
	}
	g.save()
}
