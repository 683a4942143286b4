package room

// An outage tells a site that is down from one with a broken page: most of its visitors' requests fail.
type outage struct{ lead int } // of failures over successes, lately

const outageLead = 5

func (o *outage) note(failed bool) {
	if failed {
		o.lead = min(o.lead+1, 2*outageLead)
	} else {
		o.lead = max(o.lead-1, 0)
	}
}

func (o *outage) on() bool { return o.lead >= outageLead }
