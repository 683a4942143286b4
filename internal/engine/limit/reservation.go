package limit

import "time"

// A Reservation is a Claim on one counter, and then its Verdict. One without a Table
// was decided elsewhere: its Verdict stands, and counts toward all or nothing.
type Reservation struct {
	Table *Table
	Key   Key
	// Name is the key's text, if that may be a secret or the table has a [Tracker].
	// Only its fingerprint is kept for long, for [Table.Find].
	Name string
	Claim
	Verdict

	shard *shard
	state *keyState
	// repeated is set if another reservation has the same table, and unlocks if this is the last with its shard.
	repeated, unlocks bool
}

// Take charges every reservation or none, and reports which. Each is charged for its
// own earliest turn. The reservations are for different counters, and all callers list
// tables in one order, because their locks are held together.
func Take(reservations []Reservation, now int64) bool { return decide(reservations, now, true) }

// Peek reports what Take would, and charges nothing. A refusal is counted.
func Peek(reservations []Reservation, now int64) bool { return decide(reservations, now, false) }

func decide(reservations []Reservation, now int64, charge bool) bool {
	all := true
	for i := range reservations {
		r := &reservations[i]
		if r.Table != nil {
			if !r.repeated {
				lockTable(reservations[i:])
			}
			r.state = r.Table.find(r.shard, r.Key, r.Name, r.Spec, now)
			r.check(now)
		}
		all = all && (r.Fits || r.DryRun)
	}
	for i := range reservations {
		r := &reservations[i]
		if r.Table == nil {
			continue
		}
		if r.repeated { // adding the other's key may have moved this one's state
			r.state, r.repeated = r.Table.lookUp(r.shard, r.Key), false
		}
		switch {
		case !r.Fits && (charge || !all):
			r.Table.refuse(r.shard, r.Key, r.state)
		case all && charge && !r.Check:
			r.charge(now)
		}
		r.describe(now)
		if r.unlocks {
			r.shard.mu.Unlock()
		}
	}
	return all
}

// lockTable locks the shards of all the reservations that have the first one's table.
func lockTable(reservations []Reservation) {
	first := &reservations[0]
	t := first.Table
	for i := 1; i < len(reservations) && !first.repeated; i++ {
		first.repeated = reservations[i].Table == t
	}
	if !first.repeated {
		first.shard, first.unlocks = t.lock(first.Key), true
		return
	}
	// One caller at a time takes several of a table's locks, so their order does not matter.
	t.shard(keyOf(0)) // makes the shards, which needs the same lock
	t.sharding.Lock()
	defer t.sharding.Unlock()
	for i := len(reservations) - 1; i >= 0; i-- {
		if r := &reservations[i]; r.Table == t {
			r.shard, r.repeated, r.unlocks = t.shard(r.Key), true, true
			for j := i + 1; j < len(reservations) && r.unlocks; j++ {
				r.unlocks = reservations[j].shard != r.shard || reservations[j].Table != t
			}
			if r.unlocks {
				r.shard.mu.Lock()
			}
		}
	}
}

func (r *Reservation) check(now int64) {
	r.Verdict = Verdict{At: now}
	if r.state != nil {
		if wait := r.state.wait(r.Cost); wait > 0 {
			r.Wait = time.Duration(wait + r.state.at - now)
		}
	}
	r.Fits = r.Wait <= r.MaxWait
}

func (r *Reservation) charge(now int64) {
	if r.state == nil {
		r.state = r.Table.insert(r.shard, r.Key, r.Name, r.Spec, now)
	}
	r.state.charge(r.Cost, max(now+int64(r.Wait)-r.state.at, 0))
	r.shard.admitted++
	if r.Table.tracker.Load() != nil {
		r.Table.noteCharge(r.shard, r.state, r.Name, r.Cost, now+int64(r.Wait))
	}
}

func (r *Reservation) describe(now int64) {
	c := r.state
	if c == nil {
		c = &keyState{spec: r.Spec, at: now}
	}
	c.describe(&r.Verdict, now)
}

// Look fills in the verdict's Remaining and Reset, and counts nothing.
func (t *Table) Look(r *Reservation, now int64) {
	s := t.lock(r.Key)
	defer s.mu.Unlock()
	r.state = t.find(s, r.Key, r.Name, r.Spec, now)
	r.describe(now)
}

// Cancel undoes a Take that was granted, as far as the limit's promise allows.
func (r *Reservation) Cancel(now int64) {
	if r.Table == nil || !r.Fits || r.Check {
		return
	}
	s := r.Table.lock(r.Key)
	defer s.mu.Unlock()
	c := r.Table.lookUp(s, r.Key)
	if c == nil || c.spec.Rule != r.Spec.Rule {
		return // the charge has run out, or went into another rule's count
	}
	c.advance(c.spec, now)
	r.Table.noteAdjustment(s, c, r.Name, -r.Cost)
	if r.Spec.IsWindow() {
		c.erase(r.At+int64(r.Wait), r.Cost)
	} else {
		c.forgive(r.Cost, r.At+int64(r.Reset))
	}
}
