package guidetest

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"text/template"

	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

const root = "../../.."

// A recipe says how to test one rules file.
type recipe struct {
	// users is its healthy traffic, a website's by default.
	users users
	// faults each run against a site of their own, in fake time.
	faults faults
	// bills gives those sites a state folder, which usage needs.
	bills bool
	// withRedis runs in real time, since Redis does.
	withRedis func(t *testing.T, rules string)
}

type faults map[string]func(*site)

// recipes has an entry for each rules file, by its page and heading.
func recipes() map[string]recipe {
	service := faults{"greedy client": greedyClient, "surge": surge, "outage": outage, "hang": hang, "blip": blip}
	return map[string]recipe{
		"starter": {faults: with(service, faults{"outage with extras": extrasGoOff("/recommendations/1")})},

		"protect-a-service.md: Protect a service":     {faults: service},
		"protect-a-service.md: Limit logins":          {users: peopleWhoLogIn, faults: faults{"guessing": passwordGuessing}},
		"protect-a-service.md: Keep your own gateway": {users: fewCallers, faults: faults{"greedy client": greedyClient}},
		"overload.md: Choose what to shed": {faults: faults{
			"surge": surge, "priorities": surgeOfPrefetches, "noisy tenant": noisyTenant,
		}},
		"dependencies.md: Survive a dependency": {faults: faults{
			"one replica": oneReplicaFails, "all replicas": allReplicasFail, "game day": gameDay,
		}},
		"dependencies.md: Stay within a partner's rate limit": {users: fewCallers, faults: faults{
			"burst": burstForAPartner, "Retry-After": partnerSaysWait,
		}},
		"go.md: Protect a Go service": {faults: faults{
			"greedy client": greedyClient, "outage": outage, "hang": hang, "blip": blip,
		}},
		"plans.md: Sell plans": {users: keyHolders, bills: true, faults: faults{
			"quota": quotaByKey, "outage": errorsAreFree,
		}},
		"plans.md: Take the plan from a token": {users: tokenHolders, bills: true, faults: faults{"quota": quotaByToken}},
		"llm-tokens.md: Limit LLM tokens": {users: chatUsers, bills: true, faults: faults{
			"budget": tokenBudget, "made-up keys": madeUpKeys,
		}},
		"sale.md: Plan a sale":            {faults: faults{"crowd": crowdOfShoppers, "schedule": plannedPeak}},
		"fleet.md: Run several instances": {faults: faults{"outage": outage}, withRedis: greedyClientOfAFleet},
		"operate.md: Operate at 3 a.m.": {faults: faults{
			"outage": outage, "outage with extras": extrasGoOff("/reviews/1"), "overrides": everyLever,
		}},
		"post-mortem.md: Write a post-mortem": {faults: faults{"outage": outageIsRecorded}},
	}
}

func with(some, more faults) faults {
	maps.Copy(more, some)
	return more
}

// headingOrBlock also matches other fenced blocks, so that a comment in one is not taken for a heading.
var headingOrBlock = regexp.MustCompile("(?ms)^#+ ([^\n]*)|^ *```(\\w*)\n(.*?)^ *```$")

// printedRules returns the rules files that users copy, under the names of their recipes.
func printedRules(t *testing.T) map[string]string {
	t.Helper()
	var starter strings.Builder
	settings := map[string]string{"Listen": proxyAddress, "Upstream": "http://" + appAddress}
	webtest.Must(t, template.Must(template.ParseFiles(root+"/cmd/fusebox/starter.yaml.tmpl")).Execute(&starter, settings))
	files := map[string]string{"starter": starter.String()}

	for _, page := range guidePages(t) {
		var name string
		for _, m := range headingOrBlock.FindAllStringSubmatch(read(t, page), -1) {
			switch heading, language, text := m[1], m[2], m[3]; {
			case heading != "":
				name = filepath.Base(page) + ": " + heading
			case language == "yaml" && files[name] != "":
				t.Fatalf("%s has two rules files; give each a heading", name)
			case language == "yaml":
				files[name] = text
			}
		}
	}
	return files
}

func guidePages(t *testing.T) []string {
	t.Helper()
	pages, err := filepath.Glob(root + "/docs/guide/*.md")
	webtest.Must(t, err)
	return pages
}

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	webtest.Must(t, err)
	return string(text)
}

func TestEveryPageStartsWithARulesFile(t *testing.T) {
	for _, page := range guidePages(t) {
		found := headingOrBlock.FindAllStringSubmatch(read(t, page), 2)
		if len(found) < 2 || found[1][2] != "yaml" {
			t.Errorf("%s has no rules file under its title", page)
		}
	}
}

func TestEveryRulesFileHasATest(t *testing.T) {
	printed, tested := printedRules(t), recipes()
	for name := range printed {
		if len(tested[name].faults) == 0 {
			t.Errorf("%q is run against no fault; add it to recipes", name)
		}
	}
	for name := range tested {
		if printed[name] == "" {
			t.Errorf("%q is in recipes, but no such heading has a rules file", name)
		}
	}
}

func TestTheGoPageHasTheExamplesRules(t *testing.T) {
	if printedRules(t)["go.md: Protect a Go service"] != read(t, root+"/examples/service/fusebox.yaml") {
		t.Error("go.md and examples/service/fusebox.yaml differ")
	}
}

func TestEveryRecipeRejectsNothingThatTheAppWouldServe(t *testing.T) {
	for name, rules := range printedRules(t) {
		for kind, failing := range failingVisits() {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { newSite(t, rules, false).wantHealthy(recipes()[name], failing) })
			})
		}
	}
}

func TestEveryRecipeWithstandsItsFaults(t *testing.T) {
	for name, rules := range printedRules(t) {
		r := recipes()[name]
		for kind, fault := range r.faults {
			t.Run(name+"/"+kind, func(t *testing.T) {
				t.Parallel()
				synctest.Test(t, func(t *testing.T) { fault(newSite(t, rules, r.bills)) })
			})
		}
		if r.withRedis != nil {
			t.Run(name+"/with Redis", func(t *testing.T) { r.withRedis(t, rules) })
		}
	}
}
