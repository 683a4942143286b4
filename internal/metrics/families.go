// Package metrics defines a Box's metrics and reads them from its status, for any exporter.
//
// Every label is a name from the rules, a replica's address or one of a few
// fixed words. None comes from a request, so traffic cannot add a series.
package metrics

// Prefix starts the name of every metric.
const Prefix = "fusebox_"

// A Kind is a type of metric.
type Kind int

// The kinds.
const (
	Counter Kind = iota
	Gauge
	Histogram
)

// A Family describes one metric. Its Name lacks the [Prefix].
type Family struct {
	Name, Help string
	Kind       Kind
	Labels     []string
}

// A Set describes every metric. Dashboards and alerts depend on these names and labels.
type Set struct {
	All []*Family

	calls, limited, retries, hedges, fallbacks, inFlight, attempts                    *Family
	baggage                                                                           *Family
	breakerState, breakerWouldRefuse                                                  *Family
	breakerKeys, breakerOpenKeys, breakerCulprits, breakerRampUp                      *Family
	bulkheadState                                                                     *Family
	bulkheadMax, bulkheadInUse, bulkheadQueued, bulkheadShedding, bulkheadKeys        *Family
	limitAdmitted, limitRefused, limitWouldRefuse, limitKeys, limitRate, limitUnsaved *Family
	replicaState, replicaInFlight, replicaSlow, replicaAttempts, replicaFailures      *Family
	roomOn, roomWaiting, roomEstimate, roomQueued, roomAdmitted, roomWaited           *Family
	limitUnsettled                                                                    *Family
	poolCulprits                                                                      *Family
	switchOn, overrideExpiry, keyOverrides                                            *Family
	rulesInfo, rulesRefused, reloads, noRulesCalls                                    *Family
	storeUp, fleetInstances, fleetMixedRules, droppedEvents                           *Family
	openIncidents, tokensRefused                                                      *Family
	jwksFailing, webhookFailing, requests                                             *Family
}

// New returns the metrics.
func New() *Set {
	f := &Set{}
	f.calls = f.add(Counter, "guard_calls_total", "Calls, by the one outcome that each had.", "guard", "outcome")
	f.limited = f.add(Counter, "guard_limited_total", "Calls with the outcome limited, by the limit that refused.", "guard", "limit")
	f.retries = f.add(Counter, "guard_retries_total", "Attempts after a call's first.", "guard")
	f.hedges = f.add(Counter, "guard_hedges_total", "Second attempts that were started beside a slow one.", "guard")
	f.baggage = f.add(Counter, "guard_baggage_total",
		"Requests that brought a priority and a rank, by whether inherit_from lists their caller.", "guard", "result")
	f.fallbacks = f.add(Counter, "guard_fallbacks_total", "Calls that a fallback answered. They do not count as successes.", "guard")
	f.inFlight = f.add(Gauge, "guard_in_flight", "Calls under way.", "guard")
	f.attempts = f.add(Histogram, "guard_attempt_seconds", "How long attempts took.", "guard")

	f.breakerState = f.add(Gauge, "breaker_state", "1 for the state that the breaker is in, 0 for the others.", "guard", "state")
	f.breakerWouldRefuse = f.add(Counter, "breaker_would_refuse_total", "Calls that a breaker let through only because of dry_run.", "guard")
	f.breakerKeys = f.add(Gauge, "breaker_keys", "Keys that have a breaker.", "guard")
	f.breakerOpenKeys = f.add(Gauge, "breaker_open_keys", "Keys whose breaker is not closed.", "guard")
	f.breakerCulprits = f.add(Gauge, "breaker_culprits", "Clients and paths for which alone the breaker has opened. Absent if none.", "guard")
	f.breakerRampUp = f.add(Gauge, "breaker_ramp_up_ratio", "The share of calls admitted, from 0 to 1. Absent unless the breaker is ramping up.", "guard")

	f.poolCulprits = f.add(Gauge, "pool_culprits", "Clients and paths for which alone a replica's breaker has opened. Absent if none.", "pool")
	f.replicaState = f.add(Gauge, "replica_state", "1 for the state that the replica's breaker is in, 0 for the others.", "pool", "replica", "state")
	f.replicaInFlight = f.add(Gauge, "replica_in_flight", "Attempts under way at the replica.", "pool", "replica")
	f.replicaSlow = f.add(Gauge, "replica_slow", "1 while it gets fewer calls for being slow.", "pool", "replica")
	f.replicaAttempts = f.add(Counter, "replica_attempts_total", "Attempts sent to the replica.", "pool", "replica")
	f.replicaFailures = f.add(Counter, "replica_failures_total", "Attempts at the replica that failed or timed out.", "pool", "replica")

	f.bulkheadMax = f.add(Gauge, "bulkhead_max", "The capacity in force; absent while max: auto has no limit.", "guard")
	f.bulkheadState = f.add(Gauge, "bulkhead_state", "1 for the state that max: auto is in, 0 for the others.", "guard", "state")
	f.bulkheadInUse = f.add(Gauge, "bulkhead_in_use", "Slots taken.", "guard")
	f.bulkheadQueued = f.add(Gauge, "bulkhead_queued", "Calls waiting for a slot.", "guard")
	f.bulkheadShedding = f.add(Gauge, "bulkhead_shedding", "1 while the bulkhead is refusing calls.", "guard")
	f.bulkheadKeys = f.add(Gauge, "bulkhead_keys", "Keys among which the slots are shared.", "guard")

	f.roomOn = f.add(Gauge, "waiting_room_on", "1 while new visitors are admitted in turn.", "guard")
	f.roomWaiting = f.add(Gauge, "waiting_room_visitors", "Visitors who are waiting.", "guard")
	f.roomEstimate = f.add(Gauge, "waiting_room_estimate_seconds", "The wait of a visitor who comes now.", "guard")
	f.roomQueued = f.add(Counter, "waiting_room_queued_total", "Visitors who were told to wait.", "guard")
	f.roomAdmitted = f.add(Counter, "waiting_room_admitted_total", "Visitors who got in after waiting.", "guard")
	f.roomWaited = f.add(Counter, "waiting_room_waited_seconds_total", "How long the admitted waited, in all.", "guard")

	f.limitAdmitted = f.add(Counter, "limit_admitted_total", "Calls that the limit admitted.", "limit")
	f.limitRefused = f.add(Counter, "limit_refused_total", "Calls that the limit refused.", "limit")
	f.limitWouldRefuse = f.add(Counter, "limit_would_refuse_total", "Calls that a limit let through only because of dry_run.", "limit")
	f.limitUnsettled = f.add(Counter, "limit_unsettled_total", "Successes that did not tell their cost.", "limit")
	f.limitKeys = f.add(Gauge, "limit_keys", "Keys in this instance's memory.", "limit")
	f.limitUnsaved = f.add(Gauge, "limit_unsaved", "1 while a restart would forget a long period's counts.", "limit")
	f.limitRate = f.add(Gauge, "limit_rate", "The rate in force, in permits a second. Absent while unlimited.", "limit")

	f.switchOn = f.add(Gauge, "switch_on", "1 while the feature is available.", "switch")
	f.overrideExpiry = f.add(Gauge, "override_expiry_timestamp_seconds", "When an override in force runs out.", "kind", "name")
	f.keyOverrides = f.add(Gauge, "key_overrides", "Overrides in force for single keys or replicas.", "kind", "name")

	f.rulesInfo = f.add(Gauge, "rules_info", "Always 1, with the version of the rules in force.", "version")
	f.rulesRefused = f.add(Gauge, "rules_refused", "1 from a refused reload until one is applied.")
	f.reloads = f.add(Counter, "rules_reloads_total", "Reloads, applied or refused.", "result")
	f.noRulesCalls = f.add(Counter, "no_rules_calls_total", "Calls that passed because no rule has their name.", "kind")

	f.storeUp = f.add(Gauge, "store_up", "1 while the store works.", "kind")
	f.fleetInstances = f.add(Gauge, "fleet_instances", "Instances last seen, this one included.")
	f.fleetMixedRules = f.add(Gauge, "fleet_mixed_rules", "1 while some instances run other rules.")
	f.droppedEvents = f.add(Counter, "events_dropped_total", "Events that a listener, the log or the journal could not take.")
	f.openIncidents = f.add(Gauge, "open_incidents", "Incidents that are open on this instance.", "severity")
	f.tokensRefused = f.add(Gauge, "tokens_refused", "1 while the file of tokens cannot be reloaded.")
	f.jwksFailing = f.add(Gauge, "jwks_failing", "1 while a key set for JWTs cannot be read.")
	f.webhookFailing = f.add(Gauge, "webhook_failing", "1 while notifications cannot be delivered.")
	f.requests = f.add(Counter, "requests_total", "Requests, each counted once however many guards it passed.", "outcome")
	return f
}

func (f *Set) add(kind Kind, name, help string, labels ...string) *Family {
	family := &Family{name, help, kind, labels}
	f.All = append(f.All, family)
	return family
}
