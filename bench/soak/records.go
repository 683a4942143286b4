//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/adminapi"
)

const (
	// savedWithin is how soon a count is on disk: a second, and as long again for a busy machine.
	savedWithin = 2 * time.Second
	// incidentsEndWithin is how long healthy load takes to end an incident.
	incidentsEndWithin = 20 * time.Second
)

// billed returns this month's usage of a limit, by key.
func (p *proxy) billed(limit string) (map[string]int, error) {
	usage, err := read[struct{ Keys []fusebox.KeyUsage }](p, adminapi.UsagePath+"?name="+limit)
	spent := map[string]int{}
	for _, k := range usage.Keys {
		spent[k.Key] = int(k.Spent)
	}
	return spent, err
}

// checkDisk compares each proxy's own usage with what it admitted, and tries the quotas that were used up.
// The killed proxy may have lost its last calls, and have counted some whose responses it never sent.
func (l *load) checkDisk(f *faults) (string, error) {
	defer l.client.CloseIdleConnections()
	var errs []error
	usedUp := 0
	for _, p := range l.fleet.proxies {
		billed, err := p.billed("disk")
		if err != nil {
			return "", err
		}
		for c, admitted := range l.admitted {
			if c.limit != "disk" || c.proxy != p.name {
				continue
			}
			least, most := len(admitted), len(admitted)
			if p.doomed {
				least = len(slices.DeleteFunc(slices.Clone(admitted), func(s span) bool { return s.until > f.kills[0].from-savedWithin }))
				most += l.outcomes["disk"]["no response"]
			}
			if billed[c.key] < least || billed[c.key] > most {
				errs = append(errs, fmt.Errorf("%v is billed %d, where from %d to %d is right", c, billed[c.key], least, most))
			}
			if p.doomed && least == diskPlan {
				usedUp++
				if res := do(l.client, http.MethodGet, "http://"+p.listen+"/disk", "", http.Header{"X-Key": {c.key}}); res.outcome != "limited" {
					errs = append(errs, fmt.Errorf("%v was used up, and got %s", c, res.outcome))
				}
			}
		}
	}
	if usedUp == 0 {
		errs = append(errs, errors.New("no quota was used up before the kill"))
	}
	return fmt.Sprint(usedUp, " quotas stayed used up"), errors.Join(errs...)
}

func (p *proxy) incidents(name string) ([]fusebox.Incident, error) {
	list, err := read[adminapi.Incidents](p, fmt.Sprint(adminapi.IncidentsPath, "?n=", adminapi.MaxRows, "&name=", name))
	return list.Incidents, err
}

func (f *fleet) checkNoIncidents() (string, error) {
	for _, p := range f.proxies {
		if incidents, err := p.incidents(""); err != nil || len(incidents) > 0 {
			return "", errors.Join(err, fmt.Errorf("%s has %+v", p.name, incidents))
		}
	}
	return "on any proxy", nil
}

// checkIncidents expects every proxy to list each fault as over. The broken path lasted
// throughout, so it is one incident, whose count can be compared with what its client saw.
func (l *load) checkIncidents(ctx context.Context) (detail string, err error) {
	culprit := l.outcomes["culprit"]
	bad := int64(total(culprit) - culprit["200"])
	err = eventuallyEach(ctx, l.fleet.proxies, func(p *proxy) error {
		for _, name := range []string{"flaky", "redis", "site", "parts", "orders"} {
			incidents, err := p.incidents(name)
			if err != nil {
				return err
			}
			if len(incidents) == 0 || slices.ContainsFunc(incidents, func(i fusebox.Incident) bool { return i.End.IsZero() }) {
				return fmt.Errorf("the incidents of %s are %+v", name, incidents)
			}
			if name != "orders" {
				continue
			}
			affected := incidents[0].Affected
			detail = fmt.Sprintf("the broken path has %d, with %d calls affected of the %d that its client saw", len(incidents), affected, bad)
			if len(incidents) != 1 || affected > bad || affected < bad*9/10 {
				return errors.New(detail)
			}
		}
		return nil
	})
	return detail, err
}
