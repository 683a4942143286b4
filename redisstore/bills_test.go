package redisstore_test

import (
	"fmt"
	"slices"

	"github.com/fusebox/fusebox"
)

// This is the part of a monthStory whose calls take an estimate, and are settled or refunded later.

// storyRules has the limit l, and one that settles and one with charge_on, each behind a guard of its own name.
func storyRules(l fusebox.Limit) fusebox.Rules {
	settled, failures := month(1e9), month(1e9)
	settled.Settle = "code"
	failures.ChargeOn = []string{"401"}
	rules := withLimit(l)
	for name, limit := range map[string]fusebox.Limit{"settled": settled, "failures": failures} {
		rules.Limits[name] = limit
		rules.Guards[name] = fusebox.Policy{Limits: []string{name}}
	}
	return rules
}

// A bill is what one key has used of one limit, and how far docs/reference/redis.md lets its count be from that.
type bill struct {
	limit, key       string
	used             int64
	mayLose, mayGain int64
	// phases has the changes until each time that the records were brought up to date.
	phases [][]change
}

type change struct {
	by      *process
	permits int64
	// owed is set for a call that a share admitted, whose changes reach Redis in the background.
	owed bool
}

func newBills() (bills []*bill) {
	for _, limit := range []string{"settled", "failures"} {
		for _, key := range []string{"a", "b"} {
			bills = append(bills, &bill{limit: limit, key: key})
		}
	}
	return bills
}

func (b *bill) add(c change) {
	b.used += c.permits
	last := len(b.phases) - 1
	b.phases[last] = append(b.phases[last], c)
}

func (b *bill) mayMiss(c change) {
	b.mayLose += max(c.permits, 0)
	b.mayGain += max(-c.permits, 0)
}

// kill allows for what a process may not have sent yet.
func (b *bill) kill(p *process) {
	for _, c := range b.phases[len(b.phases)-1] {
		if c.by == p && c.owed {
			b.mayMiss(c)
		}
	}
}

// loseData allows for the charges and refunds of dead processes that no running one need have heard of.
func (b *bill) loseData() {
	for _, changes := range slices.Backward(b.phases) {
		heard := false
		for _, c := range changes {
			if c.by.dead {
				b.mayMiss(c)
			} else {
				heard = true
			}
		}
		if heard {
			return
		}
	}
}

// An openCall has taken its estimate, and has not ended.
type openCall struct {
	fusebox.Permit
	bill *bill
	by   *process
	owed bool
}

// overlap begins calls and ends others, in any order. It leaves some open, to span whatever breaks next.
func (s *monthStory) overlap(calls int, outage bool) {
	const leftOpen = 6
	for range calls {
		p, b := s.processes[s.random.IntN(fleetSize)], s.bills[s.random.IntN(len(s.bills))]
		permit, err := p.Guard(b.limit).By("tenant", b.key).Cost(estimate).Acquire(s.t.Context())
		must(s.t, err)
		b.add(change{p, estimate, outage})
		s.open = append(s.open, openCall{permit, b, p, outage})
		if len(s.open) > leftOpen {
			i := s.random.IntN(len(s.open))
			s.end(s.open[i])
			s.open = slices.Delete(s.open, i, i+1)
		}
	}
}

func (s *monthStory) end(c openCall) {
	if c.by.dead { // its estimate stands
		return
	}
	cost := []int{0, 0, 5, estimate + 9}[s.random.IntN(4)]
	finish(c.Permit, c.bill.limit, cost)
	if c.bill.limit == "failures" && cost > 0 {
		cost = estimate
	}
	if cost != estimate {
		c.bill.add(change{c.by, int64(cost - estimate), c.owed})
	}
}

func (s *monthStory) wrongBill() string {
	for _, b := range s.bills {
		count, err := s.processes[0].Limiter(b.limit).Peek(s.t.Context(), b.key)
		if err != nil {
			return err.Error()
		}
		if count.Spent < b.used-b.mayLose || count.Spent > b.used+b.mayGain {
			return fmt.Sprintf("%s of %s: used %d, may lose %d and gain %d; counted %d",
				b.key, b.limit, b.used, b.mayLose, b.mayGain, count.Spent)
		}
	}
	return ""
}
