package panel_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/testkit/redistest"
	"github.com/fusebox/fusebox/panel"
)

type description struct {
	Paths map[string]map[string]struct {
		Responses map[string]struct {
			Ref string `json:"$ref"`
		}
	}
	Components struct {
		Schemas map[string]struct {
			Required   []string
			Properties map[string]json.RawMessage
		}
	}
}

func described(t *testing.T) description {
	t.Helper()
	var d description
	if err := json.Unmarshal(must(os.ReadFile("openapi.json")), &d); err != nil {
		t.Fatal(err)
	}
	return d
}

type operation struct{ method, path string }

func operations(t *testing.T) []operation {
	t.Helper()
	var all []operation
	for path, methods := range described(t).Paths {
		for method := range methods {
			all = append(all, operation{strings.ToUpper(method), adminapi.Root + path[1:]})
		}
	}
	return all
}

func TestEveryRouteIsDescribed(t *testing.T) {
	var want, got []string
	source := must(os.ReadFile("../internal/adminapi/adminapi.go"))
	for _, match := range regexp.MustCompile(`= Root \+ "(.+?)" +// (GET|POST)`).FindAllSubmatch(source, -1) {
		want = append(want, string(match[2])+" "+adminapi.Root+string(match[1]))
	}
	for _, op := range operations(t) {
		got = append(got, op.method+" "+op.path)
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		t.Errorf("described %v, want %v", got, want)
	}
}

// Real responses leave out optional fields, so the types are compared too.
func TestEveryFieldIsDescribed(t *testing.T) {
	schemas := described(t).Components.Schemas
	var compare func(reflect.Type)
	compare = func(typ reflect.Type) {
		if kind := typ.Kind(); kind == reflect.Slice || kind == reflect.Map || kind == reflect.Pointer {
			compare(typ.Elem())
			return
		} else if kind != reflect.Struct || typ.Implements(reflect.TypeFor[interface{ MarshalText() ([]byte, error) }]()) {
			return
		}
		var all, required []string
		for field := range typ.Fields() {
			name, option, _ := strings.Cut(field.Tag.Get("json"), ",")
			if name == "-" || !field.IsExported() {
				continue
			}
			if all = append(all, name); option == "" {
				required = append(required, name)
			}
			compare(field.Type)
		}
		schema := schemas[typ.Name()]
		slices.Sort(all)
		if got := slices.Sorted(maps.Keys(schema.Properties)); !slices.Equal(got, all) || !slices.Equal(schema.Required, required) {
			t.Errorf("%s is described with %v, of which %v are required; want %v and %v", typ.Name(), got, schema.Required, all, required)
		}
	}
	for _, typ := range bodies() {
		compare(typ)
	}
}

func bodies() []reflect.Type {
	return []reflect.Type{
		reflect.TypeFor[adminapi.Fleet](), reflect.TypeFor[adminapi.Journal](), reflect.TypeFor[adminapi.Rules](), reflect.TypeFor[adminapi.Access](),
		reflect.TypeFor[adminapi.SetOverride](), reflect.TypeFor[adminapi.UndoOverride](), reflect.TypeFor[adminapi.Problem](),
		reflect.TypeFor[adminapi.Health](), reflect.TypeFor[adminapi.List](), reflect.TypeFor[adminapi.Overrides](),
		reflect.TypeFor[adminapi.Incidents](),
		reflect.TypeFor[adminapi.LimitKey](), reflect.TypeFor[adminapi.ResetKey](), reflect.TypeFor[adminapi.KeyUsage](),
	}
}

// conform checks that a response is one that the description gives for its operation.
func conform(t *testing.T, op operation, w *httptest.ResponseRecorder, status int) {
	t.Helper()
	path, method, code := "/"+strings.TrimPrefix(op.path, adminapi.Root), strings.ToLower(op.method), strconv.Itoa(w.Code)
	response, listed := described(t).Paths[path][method].Responses[code]
	if !listed || w.Code != status {
		t.Fatalf("%v gave %d %s; want %d, and described", op, w.Code, w.Body, status)
	}
	if w.Code == http.StatusNoContent {
		return
	}
	escape := strings.NewReplacer("/", "~1").Replace
	pointer := response.Ref
	if pointer == "" {
		pointer = "#/paths/" + escape(path) + "/" + method + "/responses/" + code
	}
	compiler := jsonschema.NewCompiler()
	compiler.AssertFormat()
	schema := must(compiler.Compile("openapi.json" + pointer + "/content/" + escape(w.Header().Get("Content-Type")) + "/schema"))
	if err := schema.Validate(must(jsonschema.UnmarshalJSON(bytes.NewReader(w.Body.Bytes())))); err != nil {
		t.Errorf("%v: %v\n%s", op, err, w.Body)
	}
}

func TestResponsesFitTheDescription(t *testing.T) {
	redis := redistest.Start(t)
	box := newInstance(t, redis, "a")
	newInstance(t, redis, "b")
	h := writable(box)
	redistest.Eventually(t, "traffic in the history and a second instance", func() bool {
		trip(box.Guard("payment"), "refused")
		call(box.Guard("sms").By("ip", "192.0.2.1"), 3, nil)
		call(box.Guard("unruled"), 1, nil)
		box.Limiter("unruled").Allow("")
		box.Switch("unruled").On()
		return len(get[recent](t, h, adminapi.RatesPath).Limits) > 0 && len(get[adminapi.Fleet](t, h, adminapi.FleetPath).Instances) == 2
	})

	post := func(path, body string, status int) {
		t.Helper()
		conform(t, operation{http.MethodPost, path}, request(h, http.MethodPost, path, body), status)
	}
	post(adminapi.OverridePath, reviewsOff, http.StatusOK)
	post(adminapi.OverridePath, `{"kind": "limit", "name": "sms", "rate": "unlimited", "local": true}`, http.StatusOK)
	post(adminapi.OverridePath, `{"kind": "fault", "name": "checkout", "share": "25%", "delay": "2s"}`, http.StatusOK)
	post(adminapi.OverridePath, `{"kind": "switch", "name": "reviews", "state": "on", "replaces": "none"}`, http.StatusConflict)
	post(adminapi.KeyPath, `{"name": "sms", "key": "192.0.2.1"}`, http.StatusOK)
	post(adminapi.ResetPath, `{"name": "sms", "key": "192.0.2.1"}`, http.StatusNoContent)
	post(adminapi.UndoPath, `{"kind": "switch", "name": "reviews"}`, http.StatusNoContent)

	empty := panel.New(newBox(t, "version: 1\nguards: {idle: {}}", fusebox.Options{}), nil)
	locked := panel.New(box, &panel.Options{Token: "sesame"})
	for _, op := range operations(t) {
		conform(t, op, request(locked, op.method, op.path, ""), http.StatusUnauthorized)
		if op.path == adminapi.UsagePath { // which needs a limit's name; usage_test.go has its other responses
			conform(t, op, request(h, op.method, op.path, ""), http.StatusBadRequest)
			continue
		}
		if op.method == http.MethodGet {
			conform(t, op, request(h, op.method, op.path+"?guard=payment&limit=sms&rules=5&fleet=true", ""), http.StatusOK)
			conform(t, op, request(empty, op.method, op.path, ""), http.StatusOK)
			continue
		}
		if op.path != adminapi.KeyPath { // which only reads
			conform(t, op, request(empty, op.method, op.path, ""), http.StatusForbidden)
		}
		post(op.path, "{}", http.StatusBadRequest)
		post(op.path, strings.Repeat(" ", adminapi.MaxBody+1), http.StatusRequestEntityTooLarge)
	}
	redis.Stop()
	post(adminapi.OverridePath, reviewsOff, http.StatusServiceUnavailable)
}
