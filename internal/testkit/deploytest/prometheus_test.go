package deploytest

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/fusebox/fusebox/fuseapp"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// The demo has no store, replicas, webhook or overrides, so Prometheus also scrapes a serve that has.
const (
	prometheusAddress = "127.0.0.1:9090"
	servePanel        = "127.0.0.1:8091"
	serveRules        = `limits:
  trial: {rate: 1/h, dry_run: true}
guards:
  steady: {limits: [trial]}
  stock: {breaker: {consecutive: 2, open_for: 10m}}
  reports: {}
proxy:
  upstreams:
    steady: {url: "APP", guard: steady}
    stock: {urls: ["APP", "OTHER"], guard: stock}
    reports: {url: "APP", guard: reports}
  routes:
    - {match: /, to: [steady]}
    - {match: /stock/, to: [stock]}
    - {match: /reports/, to: [reports]}
`
)

// startPrometheus runs the files in deploy/prometheus, with a second job and with seconds in place of their waits.
func startPrometheus(t *testing.T) {
	t.Helper()
	dir := t.TempDir()
	config := strings.ReplaceAll(read(t, deploy+"prometheus/prometheus.yml"), "15s", "1s") +
		fmt.Sprintf("  - {job_name: serve, static_configs: [{targets: [%q]}]}\n", servePanel)
	write(t, filepath.Join(dir, "fusebox-token"), "a panel on loopback takes any")
	write(t, filepath.Join(dir, "alerts.yml"), regexp.MustCompile(`for: \d+m`).ReplaceAllString(read(t, deploy+"prometheus/alerts.yml"), "for: 2s"))
	start(t, exec.Command(testtool.Need(t, "prometheus"), "--config.file", write(t, filepath.Join(dir, "prometheus.yml"), config),
		"--storage.tsdb.path", filepath.Join(dir, "data"), "--web.listen-address", prometheusAddress))
}

// query returns the labels of each series that has had a number, and not only NaN, in the last five minutes.
func query(expr string) (series []gjson.Result, err error) {
	now := time.Now().Unix()
	res := webtest.Get(http.DefaultClient, fmt.Sprintf("http://%s/api/v1/query_range?step=1&start=%d&end=%d&query=%s", prometheusAddress, now-300, now, url.QueryEscape(expr)))
	if res.Err != nil || res.StatusCode != http.StatusOK {
		return nil, errors.Join(res.Err, fmt.Errorf("%s: %s", expr, res.Text))
	}
	for _, s := range gjson.Get(res.Text, "data.result").Array() {
		if s.Get(`values.#(1!="NaN")`).Exists() {
			series = append(series, s.Get("metric"))
		}
	}
	return series, nil
}

// hasData checks that a query returns series, and that they have these labels.
func hasData(expr string, labels ...string) error {
	series, err := query(expr)
	if err == nil && len(series) == 0 {
		return fmt.Errorf("no data: %s", expr)
	}
	for _, s := range series {
		for _, label := range labels {
			if !s.Get(label).Exists() {
				return fmt.Errorf("no label %s: %s", label, expr)
			}
		}
	}
	return err
}

func submatches(pattern, text string) (found []string) {
	for _, m := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// dashboardHasData runs the query of each variable and panel, as Grafana would with "All" selected.
func dashboardHasData(dashboard string) error {
	all := strings.NewReplacer("$job", ".+", "$instance", ".+", "$guard", ".+", "$__rate_interval", "10s").Replace
	var problems []error
	for _, variable := range gjson.Get(dashboard, `templating.list.#(type=="query")#.query`).Array() {
		selector, label, _ := strings.Cut(strings.TrimSuffix(strings.TrimPrefix(variable.Str, "label_values("), ")"), ", ")
		problems = append(problems, hasData(all(selector), label))
	}
	for _, target := range gjson.Get(dashboard, "panels.#.targets|@flatten").Array() {
		problems = append(problems, hasData(all(target.Get("expr").Str), submatches(`\{\{(\w+)\}\}`, target.Get("legendFormat").Str)...))
	}
	if want := strings.Count(dashboard, `"expr"`) + strings.Count(dashboard, "label_values("); len(problems) != want {
		return fmt.Errorf("ran %d of %d queries", len(problems), want)
	}
	return errors.Join(problems...)
}

func TestAlertsFireOnTroubleAndEveryPanelHasData(t *testing.T) {
	needIsolation(t)
	app := func(w http.ResponseWriter, r *http.Request) {
		switch filepath.Base(r.URL.Path) {
		case "fail":
			w.WriteHeader(http.StatusInternalServerError)
		case "slow":
			time.Sleep(1500 * time.Millisecond)
		}
	}
	redis, dir := redistest.Start(t), t.TempDir()
	rules := write(t, filepath.Join(dir, "fusebox.yaml"), strings.NewReplacer("APP", webtest.Serve(t, app), "OTHER", webtest.Serve(t, app)).Replace(serveRules))
	serve := start(t, exec.Command(binary, "serve", "--file", rules, "--panel", servePanel, "--redis", redis.URL()+"?timeout=5s", "--notify", webtest.Serve(t, app)+"/fail"))
	request := func(path string) { webtest.Get(http.DefaultClient, "http://127.0.0.1:8080"+path) }
	override := func(args ...string) {
		webtest.Must(t, runCommand(exec.Command(binary, append(args, "--panel", servePanel)...)))
	}
	startPrometheus(t)

	// The demo has not started, so its target is down, but was never known as Fusebox's.
	await(t, func() error {
		request("/")
		request("/stock/")
		request("/reports/")
		return hasData(`count_over_time(fusebox_requests_total{outcome="success"}[5m]) > 5`)
	})
	// On a busy machine a scrape can really fail.
	if alerts, err := query(`ALERTS unless on (job) min_over_time(up{job="serve"}[5s]) == 0`); err != nil || len(alerts) > 0 {
		t.Fatalf("with nothing wrong: %v, %v", alerts, err)
	}

	start(t, exec.Command(binary, "demo", "--stay", "--panel", "127.0.0.1:8081"))
	for range 10 {
		request("/stock/fail")
	}
	request("/reports/slow")
	override("limit", "set", "trial", "2/h", "--for", "4m")
	override("breaker", "close", "steady", "--for", "1h")
	write(t, rules, "limts: {}")
	await(t, func() error { return hasData(`ALERTS{alertname="FuseboxWebhookFailing"}`) })
	redis.Stop()

	causes := map[string][]string{
		"FuseboxBreakerOpen":     {`job="fusebox", guard="inventory"`, `job="serve", guard="stock"`},
		"FuseboxCallsFailing":    {`job="fusebox", guard="inventory"`, `job="fusebox", guard="shop"`, `job="serve", guard="stock"`},
		"FuseboxReplicaDown":     {`pool="stock"`},
		"FuseboxSlow":            {`guard="reports"`},
		"FuseboxStoreDown":       {`kind="redis"`},
		"FuseboxRulesNotApplied": {`job="serve"`},
		"FuseboxWebhookFailing":  {`job="serve"`},
		"FuseboxOverrideEnding":  {`name="trial"`},
	}
	fires := func(name, labels string) {
		await(t, func() error {
			return hasData(fmt.Sprintf(`ALERTS{alertstate="firing", alertname=%q, %s}`, name, labels))
		})
	}
	for name, each := range causes {
		for _, labels := range each {
			fires(name, labels)
		}
	}
	dashboard := read(t, deploy+"grafana/dashboard.json")
	if !gjson.Valid(dashboard) {
		t.Fatal("the dashboard is not JSON")
	}
	await(t, func() error { return dashboardHasData(dashboard) })
	if alerts, err := query(`ALERTS{guard="steady"} or ALERTS{name="steady"}`); err != nil || len(alerts) > 0 {
		t.Errorf("for what is in order: %v, %v", alerts, err)
	}

	serve.signal(t, syscall.SIGKILL)
	fires("FuseboxDown", `job="serve"`)

	// Only code can use a name that the rules lack, so a Go service takes over the target.
	t.Setenv("FUSEBOX_PANEL", servePanel)
	t.Setenv("FUSEBOX_STATE", filepath.Join(dir, "state"))
	service, err := fuseapp.Start(t.Context(), write(t, rules, "guards: {renamed: {}}"))
	webtest.Must(t, err)
	defer service.Close()
	_, err = service.Guard("stock").Check(t.Context())
	webtest.Must(t, err)
	fires("FuseboxCallsUnprotected", `job="serve", kind="guard"`)

	tested := append(slices.Collect(maps.Keys(causes)), "FuseboxDown", "FuseboxCallsUnprotected")
	for _, name := range submatches(`- alert: (\w+)`, read(t, deploy+"prometheus/alerts.yml")) {
		if !slices.Contains(tested, name) {
			t.Errorf("nothing makes %s fire", name)
		}
	}
}
