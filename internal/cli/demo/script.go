package demo

import "net/http"

// The rules come in parts, so that each act can show those that it is about.
const (
	inventoryRules = `  inventory:
    timeout: 200ms
    bulkhead: {max: 5}
    breaker: {consecutive: 10, open_for: 1500ms}
`
	surgeRules = `  shop:
    bulkhead: {max: auto}
    waiting_room: {}
  suggestions:
    switch: suggestions
switches:
  suggestions:
    off_when: {shedding: [shop]}
    restore_after: 2s
`
	allRules = `limits:
  search: {rate: 20/s, by: ip}
guards:
  search: {limits: [search]}
  account: {timeout: 1s, breaker: {}}
  payment: {timeout: 1s, breaker: {}}
  history: {timeout: 1s, breaker: {}}
` + inventoryRules + surgeRules
)

// An act is one kind of trouble. It is played twice: without Fusebox, and with it.
type act struct {
	title, story, rules string
	guarded             bool // the front itself is guarded, and not only the calls that it makes
	flows               []flow
	scenes              [3]scene // before, during and after the trouble
	summarySpan         string   // the span that the summary covers, in words
}

// A flow is one kind of request to the front. An act's first is the one that matters most.
type flow struct{ name, method, path string }

type scene struct {
	cue     string
	seconds int
	rates   []float64 // of each flow
	hang    bool      // inventory does not respond
}

// trouble is the scene that an act's summary covers, less its first second, in which the trouble
// builds, and its last, whose customers can wait it out.
const trouble = 1

func payments() flow { return flow{"payments", http.MethodPost, "/pay"} }

// purchases are visits of three requests: see [shop.purchase].
func purchases() flow { return flow{name: "purchases"} }

func hangAct() act {
	rates := []float64{200, 100}
	return act{
		title: "Act one: a dependency hangs",
		story: `The shop's front has 20 workers. A payment calls account, payment and history;
a stock request calls inventory. Each second brings 200 payments and 100 stock
requests, and a customer waits for 1 s. Payments never touch inventory.
With Fusebox, stock falls back on its last good value.`,
		rules: inventoryRules,
		flows: []flow{payments(), {"stock", http.MethodGet, "/stock"}},
		scenes: [3]scene{
			{seconds: 2, rates: rates},
			{cue: "inventory hangs", seconds: 6, rates: rates, hang: true},
			{cue: "inventory heals", seconds: 3, rates: rates},
		},
		summarySpan: "While inventory hung",
	}
}

func surgeAct() act {
	calm := []float64{100, 30, 50}
	return act{
		title: "Act two: three times the shop's capacity",
		story: `Nothing is broken, but the workers can serve about 400 requests a second and a
sale brings 1,200. The rules do not state the capacity. A purchase takes three
steps, and other payments go on beside it. The front marks payments as critical,
and suggestions as low. A shopper leaves the waiting room after 1 to 3 s.`,
		rules:   surgeRules,
		guarded: true,
		flows:   []flow{payments(), purchases(), {"suggestions", http.MethodGet, "/suggestions"}},
		scenes: [3]scene{
			{seconds: 2, rates: calm},
			{cue: "the sale starts: 350 shoppers a second", seconds: 6, rates: []float64{100, 350, 50}},
			{cue: "the sale ends", seconds: 7, rates: calm},
		},
		summarySpan: "During the sale",
	}
}
