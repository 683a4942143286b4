//go:build unix

package main

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"sort"
	"strings"
	"time"
)

// A bound is the most that docs/reference/redis.md lets a counter admit. With a period, that is permits in any span
// shorter than that. Otherwise it is permits, the bucket's rate, and its burst for each outage that the span touches.
type bound struct {
	permits int
	period  time.Duration
	bucket  bucket
	outages []span
}

func (f *faults) boundOf(c counter) bound {
	const wholeRun = math.MaxInt64 / 2
	// Beside its own burst, a limit with shares has one more as an outage begins, and one as it ends.
	// An outage that outlasts the refill can add another, and so can a proxy that dies in debt to Redis.
	shared := func(b bucket) bound {
		long := slices.DeleteFunc(slices.Clone(f.outages), func(s span) bool { return s.until-s.from <= b.refill() })
		return bound{permits: 3 * b.burst, bucket: b, outages: append(long, f.kills...)}
	}
	switch c.limit {
	case "fleet":
		return bound{permits: fleetBucket().burst, bucket: fleetBucket()}
	case "key":
		return bound{permits: keyBucket().burst, bucket: keyBucket()}
	case "prefetch":
		return bound{permits: prefetchBucket().burst * 11 / 10, bucket: prefetchBucket()}
	case "shared":
		return shared(sharedBucket())
	case "shared-key":
		return shared(sharedKeyBucket())
	case "instance":
		return bound{permits: instanceRate, period: time.Second}
	case "disk":
		return bound{permits: diskPlan, period: wholeRun}
	case "logins":
		return bound{permits: loginTries, period: time.Hour}
	}
	if strings.HasPrefix(c.key, "pro") {
		return bound{permits: proPlan, period: wholeRun}
	}
	return bound{permits: freePlan, period: wholeRun}
}

// room returns by how many permits the admitted requests stayed within the bound where they came closest, and when that was.
// A span has certainly admitted the requests that had ended by its end, less those that began before it.
func (b bound) room(admitted []span) (least float64, at span) {
	var sent, received []time.Duration
	for _, s := range admitted {
		sent, received = append(sent, s.from), append(received, s.until)
	}
	slices.Sort(sent)
	slices.Sort(received)
	least = math.Inf(1)
	note := func(room float64, s span) {
		if room < least {
			least, at = room, s
		}
	}
	if b.period > 0 {
		for i, from := range sent {
			ended := sort.Search(len(received), func(j int) bool { return received[j] >= from+b.period })
			note(float64(b.permits-(ended-i)), span{from, received[max(ended-1, 0)]})
		}
		return least, at
	}

	// The room in a span is the balance at its end less that at its start, so one pass finds the least.
	balance := func(t time.Duration, requests int, counts func(outage span) bool) float64 {
		permits := float64(b.bucket.rate)*t.Seconds() - float64(requests)
		for _, outage := range b.outages {
			if counts(outage) {
				permits += float64(b.bucket.burst)
			}
		}
		return permits
	}
	highest, from, i := math.Inf(-1), time.Duration(0), 0
	for j, until := range received {
		for ; i < len(sent) && sent[i] <= until; i++ {
			if start := balance(sent[i], i, func(o span) bool { return o.until < sent[i] }); start > highest {
				highest, from = start, sent[i]
			}
		}
		note(float64(b.permits)+balance(until, j+1, func(o span) bool { return o.from <= until })-highest, span{from, until})
	}
	return least, at
}

// checkBounds tries every span from one request to a later response, for each key.
// A bucket must also have admitted half of its rate, or the load has shown nothing.
func (l *load) checkBounds(f *faults) (string, error) {
	closest := map[string]float64{}
	var errs []error
	for c, admitted := range l.admitted {
		b := f.boundOf(c)
		room, at := b.room(admitted)
		if room < 0 {
			errs = append(errs, fmt.Errorf("%v admitted %.1f too many, from %s to %s into the run", c, -room, at.from, at.until))
		}
		if offered := float64(b.bucket.rate) * f.length.Seconds(); float64(len(admitted)) < offered/2 {
			errs = append(errs, fmt.Errorf("%v admitted only %d, where its rate gives %.0f", c, len(admitted), offered))
		}
		if before, ok := closest[c.limit]; !ok || room < before {
			closest[c.limit] = room
		}
	}
	for _, r := range routes() {
		if r.limit != "" && l.outcomes[r.name][cmp.Or(r.counted, "200")] == 0 {
			errs = append(errs, fmt.Errorf("the route %s admitted nothing", r.name))
		}
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(closest)) {
		parts = append(parts, fmt.Sprintf("%s %.1f", name, closest[name]))
	}
	return "permits to spare at the closest: " + strings.Join(parts, ", "), errors.Join(errs...)
}
