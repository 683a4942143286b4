//go:build unix

package main

import (
	"fmt"
	"strings"
	"time"
)

// A bucket is the figures of a token bucket: permits a second, and its size.
type bucket struct{ rate, burst int }

func (b bucket) String() string { return fmt.Sprintf("rate: %d/s, burst: %d", b.rate, b.burst) }

func (b bucket) refill() time.Duration {
	return time.Duration(b.burst) * time.Second / time.Duration(b.rate)
}

// The figures that both the rules and the checks need.
const (
	instanceRate          = 8
	freePlan, proPlan     = 20, 40
	estimate, realCost    = 400, 50
	diskPlan              = 40
	loginTries            = 5
	maxPerTenant          = 3
	storeTimeout          = 100 * time.Millisecond
	spareLimits           = 300 // these exist only to be overridden
	overrideRate          = "2/s"
	bannedKey, meteredKey = "banned", "customer"
)

func fleetBucket() bucket     { return bucket{20, 10} }
func keyBucket() bucket       { return bucket{4, 8} }
func prefetchBucket() bucket  { return bucket{40, 160} }
func sharedBucket() bucket    { return bucket{8, 80} } // no outage outlasts its refill
func sharedKeyBucket() bucket { return bucket{4, 8} }

const rulesTemplate = `
proxy:
  listen: LISTEN
  trusted_proxies: [127.0.0.1]
  upstreams:
    flaky: {url: "FLAKY", guard: flaky, health: /healthz}
    steady: {url: "STEADY"}
    pool: {urls: ["FLAKY", "STEADY"], guard: pool}
    orders: {url: "STEADY", guard: orders}
    site: {url: "STEADY", guard: site}
    pages: {url: "STEADY", guard: pages}
    parts: {url: "STEADY", guard: parts}
  routes:
    - {match: POST /pay, guard: front, to: [flaky, steady]}
    - {match: POST /pool-pay, guard: front, to: [pool]}
    - {match: GET /pool, to: [pool]}
    - {match: GET /stock, guard: front, to: [flaky], fallback: [{status: 200, body: assumed}]}
    - {match: GET /fleet, guard: fleet, to: [steady]}
    - {match: GET /key, guard: key, to: [steady]}
    - {match: GET /prefetch, guard: prefetch, to: [steady]}
    - {match: GET /shared, guard: shared, to: [steady]}
    - {match: GET /shared-key, guard: shared-key, to: [steady]}
    - {match: GET /metered, guard: metered, to: [steady]}
    - {match: GET /instance, guard: instance, to: [steady]}
    - {match: GET /plan, guard: plan, to: [steady]}
    - {match: GET /chat, guard: chat, to: [steady]}
    - {match: GET /login, guard: login, to: [steady]}
    - {match: GET /tenant, guard: tenant, to: [steady]}
    - {match: GET /disk, guard: disk, to: [steady]}
    - {match: GET /orders/, to: [orders]}
    - {match: GET /site, to: [site]}
    - {match: GET /callback, priority: critical, to: [site]}
    - {match: GET /page, to: [pages]}
    - {match: GET /vital-page, priority: critical, to: [pages]}
    - {match: GET /part, to: [parts]}
decide:
  listen: DECIDE
  routes: [{match: /fleet, guard: fleet}]
guards:
  front: {limits: [per-key], bulkhead: {max: auto}}
  flaky:
    timeout: TIMEOUT
    bulkhead: {max: 4, queue: 4, max_wait: 100ms}
    retry: {attempts: 3, backoff: 5ms}
    breaker: {window: 2s, min_calls: 10, open_for: 500ms}
  pool:
    timeout: 1s
    retry: {attempts: 3, backoff: 5ms, budget: none}
    breaker: {consecutive: 3, open_for: 500ms, max_open_for: 2s}
  fleet: {limits: [fleet]}
  key: {limits: [key]}
  worker: {limits: [key], timeout: 2s, bulkhead: {max: 50}}
  prefetch: {limits: [prefetch]}
  shared: {limits: [shared]}
  shared-key: {limits: [shared-key]}
  metered: {limits: [metered]}
  instance: {limits: [instance]}
  plan: {limits: [plan]}
  chat: {limits: [tokens]}
  login: {limits: [logins]}
  tenant: {bulkhead: {max: 16, by: header.X-Key, max_per_key: PER_TENANT, per_key_scope: fleet}}
  disk: {limits: [disk]}
  orders: {timeout: 5s, breaker: {max_open_for: 5s}}
  site: {timeout: 5s, bulkhead: {max: auto}, waiting_room: {}}
  pages: {timeout: 5s, propagate: true}
  parts: {timeout: 5s, bulkhead: {max: auto}, inherit_from: [127.0.0.1]}
limits:
  disk: {rate: DISK_PLAN/month, zone: ZONE, by: header.X-Key, show_keys: true}
  per-key: {rate: 20/s, by: header.X-Key, scope: fleet}
  prefetch: {PREFETCH_BUCKET, STRICT, prefetch: true}
  shared: {SHARED_BUCKET, scope: fleet, on_store_error: share}
  shared-key: {SHARED_KEY_BUCKET, by: header.X-Key, scope: fleet, on_store_error: share}
  metered: {rate: 1000000000/month, zone: ZONE, by: header.X-Key, show_keys: true, scope: fleet, on_store_error: share}
  instance: {rate: INSTANCE_RATE/s, algorithm: sliding-log}
  plan: {rate: FREE_PLAN/month, zone: ZONE, by: header.X-Key, STRICT, tiers: {by: header.X-Plan, rates: {pro: PRO_PLAN/month}}}
  tokens: {rate: 1000000000/month, zone: ZONE, by: header.X-Key, STRICT, cost: ESTIMATE, settle: json.usage.total_tokens}
  logins: {rate: TRIES/h, by: header.X-Key, algorithm: sliding-log, STRICT, charge_on: [401]}
  fleet: {FLEET_BUCKET, STRICT}
  key: {KEY_BUCKET, by: header.X-Key, STRICT}
`

// rules returns one revision of a proxy's file. Revisions differ in a timeout.
func (f *fleet) rules(p *proxy, revision int) []byte {
	text := []byte(strings.NewReplacer(
		"LISTEN", p.listen, "DECIDE", p.decide, "FLAKY", f.shop.flaky.URL, "STEADY", f.shop.steady.URL, "ZONE", f.zone,
		"TIMEOUT", fmt.Sprint(300+revision%50, "ms"), "STRICT", "scope: fleet, on_store_error: refuse",
		"FLEET_BUCKET", fleetBucket().String(), "KEY_BUCKET", keyBucket().String(), "PREFETCH_BUCKET", prefetchBucket().String(),
		"SHARED_BUCKET", sharedBucket().String(), "SHARED_KEY_BUCKET", sharedKeyBucket().String(),
		"INSTANCE_RATE", fmt.Sprint(instanceRate), "FREE_PLAN", fmt.Sprint(freePlan), "PRO_PLAN", fmt.Sprint(proPlan),
		"ESTIMATE", fmt.Sprint(estimate), "TRIES", fmt.Sprint(loginTries), "PER_TENANT", fmt.Sprint(maxPerTenant),
		"DISK_PLAN", fmt.Sprint(diskPlan),
	).Replace(rulesTemplate))
	for i := range spareLimits {
		text = fmt.Appendf(text, "  spare-%d: {rate: 1/s}\n", i)
	}
	return text
}

// zoneWithoutNewMonth returns a time zone in which no month begins during a run of up to a day.
func zoneWithoutNewMonth(now time.Time) string {
	if east := now.UTC().Add(14 * time.Hour); east.Month() == east.Add(25*time.Hour).Month() {
		return "UTC+14"
	}
	return "UTC-12"
}
