package admission

// Overdraw charges a request that [Reserve] did not, because its cost has been used already.
// Like a settlement, it can put the key into bounded debt.
func (q *Request) Overdraw(now int64) {
	local, spec := q.resolve()
	if q.Cost <= 0 || !q.counted() || spec != nil && spec.N == 0 {
		return
	}
	unpaid := item{limit: q.Limit, key: q.Key, local: local, onRedis: q.Limit.Fleet != nil, spec: spec, at: now}
	unpaid.correct(q.Cost, now)
}
