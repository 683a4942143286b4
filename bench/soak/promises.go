//go:build unix

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

func (l *load) checkResponses() (string, error) { return l.summary(), l.noResponse }

// checkPool allows for the responses that had begun when a replica stalled, and those of the killed proxy.
func (l *load) checkPool() (string, error) {
	outcomes := l.outcomes["pool"]
	if failed := total(outcomes) - outcomes["200"] - outcomes["cut off"] - outcomes["no response"]; failed > 0 || outcomes["200"] < total(outcomes)*9/10 {
		return "", fmt.Errorf("%v", outcomes)
	}
	return fmt.Sprint(outcomes), nil
}

// checkBan shows that the ban of one key was not taken for that of the whole limit.
func (l *load) checkBan() (string, error) {
	if outcomes := l.outcomes["banned"]; outcomes["200"] > 0 {
		return "", fmt.Errorf("the banned key got %v", outcomes)
	}
	admitted := l.outcomes["key"]["200"]
	if admitted == 0 {
		return "", errors.New("no other key was admitted")
	}
	return fmt.Sprint(admitted, " requests of other keys were admitted"), nil
}

// checkCulprit shows that the breaker opened for the calls that failed, and for no others.
func (l *load) checkCulprit() (string, error) {
	others, culprit := l.outcomes["orders"], l.outcomes["culprit"]
	detail := fmt.Sprintf("the culprit got %v, and the others %v", culprit, others)
	if culprit["open"] < total(culprit)/2 || others["200"] == 0 || total(others) > others["200"]+others["no response"] {
		return "", errors.New(detail)
	}
	return detail, nil
}

// checkTenants excuses a tenant with too many calls in the fleet only while a proxy may have been counting alone.
func (l *load) checkTenants(f *faults) (string, error) {
	const leasesReturnWithin = 2 * time.Second
	trouble := slices.Concat(f.outages, f.stutters, l.slow)
	t := &l.fleet.shop.tenants
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.mostOnOneProxy > maxPerTenant || l.outcomes["tenant"]["limited"] == 0 {
		return "", fmt.Errorf("one proxy ran up to %d of a tenant's calls, with the outcomes %v", t.mostOnOneProxy, l.outcomes["tenant"])
	}
	for _, moment := range t.overCap {
		at := moment.Sub(l.fleet.began)
		if !slices.ContainsFunc(trouble, func(s span) bool { return s.from <= at && at <= s.until+leasesReturnWithin }) {
			return "", fmt.Errorf("a tenant ran over %d calls, %s into the run", maxPerTenant, at)
		}
	}
	return fmt.Sprintf("%d calls ran, %d of them over the fleet's cap while Redis was in trouble", l.outcomes["tenant"]["200"], len(t.overCap)), nil
}

// checkSettlement compares Redis's count with the tokens that were really used. A call can keep
// its estimate only if Redis's reply was lost: because it came too late, or because a connection broke.
func (l *load) checkSettlement(ctx context.Context, f *faults) (string, error) {
	used, lost := realCost*l.outcomes["chat"]["200"], l.slowOutcomes[[2]string{"chat", "limited"}]+instances*len(f.outages)+len(f.kills)
	return l.checkCount(ctx, "tokens", used, 0, lost*estimate)
}

// checkShares compares Redis's count and usage with the calls that it and the shares admitted. A call that
// timed out can count twice, and what is on its way to Redis as a connection breaks can be lost.
func (l *load) checkShares(ctx context.Context, f *faults) (string, error) {
	lost := 2 * instances * len(f.outages)
	used, over := l.outcomes["metered"]["200"], lost+l.slowOutcomes[[2]string{"metered", "200"}]
	detail, err := l.checkCount(ctx, "metered", used, lost, over)
	return detail, errors.Join(err, eventuallyEach(ctx, l.fleet.proxies, func(p *proxy) error {
		billed, err := p.billed("metered")
		if spent := billed[meteredKey]; err == nil && (spent < used-lost || spent > used+over) {
			err = fmt.Errorf("%d are billed, with %s", spent, detail)
		}
		return err
	}))
}

// checkCount waits until each proxy reads a limit's count as used, or as at most under less or over more.
func (l *load) checkCount(ctx context.Context, limit string, used, under, over int) (detail string, err error) {
	request, err := json.Marshal(adminapi.LimitKey{Name: limit, Key: meteredKey})
	if err != nil {
		return "", err
	}
	err = eventuallyEach(ctx, l.fleet.proxies, func(p *proxy) error {
		var usage adminapi.KeyUsage
		text, err := p.callPanel(adminapi.KeyPath, request)
		if err = errors.Join(err, json.Unmarshal(text, &usage)); err != nil {
			return err
		}
		detail = fmt.Sprintf("%d used and %d counted, where from %d to %d is right", used, usage.Spent, used-under, used+over)
		if spent := int(usage.Spent); used == 0 || spent < used-under || spent > used+over {
			return errors.New(detail)
		}
		return nil
	})
	return detail, err
}

func (l *load) checkRecovery(ctx context.Context) (string, error) {
	defer l.client.CloseIdleConnections()
	for _, p := range l.fleet.proxies {
		for _, r := range p.routes() {
			if err := eventuallyEach(ctx, []*proxy{p}, func(p *proxy) error {
				if outcome := l.call(p, r); outcome != "200" && r.name != "banned" {
					return fmt.Errorf("%s responds %s", r.name, outcome)
				}
				return nil
			}); err != nil {
				return "", err
			}
		}
	}
	pool := routes()[slices.IndexFunc(routes(), func(r route) bool { return r.name == "pool" })]
	return "every route and replica serves, on the last good rules", eventuallyEach(ctx, l.fleet.proxies, func(p *proxy) error {
		l.call(p, pool) // a breaker closes after a trial
		status, err := p.status()
		switch {
		case err != nil:
			return err
		case status.Rules.Error != "" || status.Rules.Reloads == 0 || status.Rules.RefusedReloads == 0:
			return fmt.Errorf("its rules should have been refused and reloaded, and are %+v", status.Rules)
		case len(status.Pools) != 1 || slices.ContainsFunc(status.Pools[0].Replicas, func(r fusebox.ReplicaStatus) bool { return r.Breaker.State != fusebox.Closed }):
			return fmt.Errorf("its pools are %+v", status.Pools)
		}
		return nil
	})
}
