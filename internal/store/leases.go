package store

import "context"

// A Lessor is a Store that can count calls in flight across the fleet.
type Lessor interface {
	// Leases returns the counter for one guard. It holds no resources while none of its leases is out.
	Leases(guard string) Leases
}

// Leases count a guard's calls in flight for each key. A lease is renewed
// for as long as its instance lives, and expires within 10 s if that dies.
type Leases interface {
	// Acquire takes a lease, unless the key has most of them out. If the store is unavailable
	// it grants one within the store timeout, which counts for the fleet once the store is back.
	// The caller must call release, once, if ok is set.
	Acquire(ctx context.Context, key string, most int) (release func(), ok bool)
}
