// Package stripe spreads counts over cache lines, so that cores that count the same thing do not take turns.
package stripe

import (
	"sync/atomic"
	"unsafe"
)

// N is the number of stripes.
const N = 8

// Pick returns a stripe, usually the same one for the same goroutine. It hashes
// where the goroutine's stack lies, which costs less than a random number and
// lets the cache line stay with one core. Any stripe gives the right sum.
func Pick() int {
	var mark byte
	page := uint64(uintptr(unsafe.Pointer(&mark))) >> 11
	return int(page * 0x9E3779B97F4A7C15 >> 61)
}

// A Counter is a sum that is cheap to add to.
type Counter [N]struct {
	n atomic.Int64
	_ [56]byte
}

// Add adds one on a stripe from Pick.
func (c *Counter) Add(stripe int) { c[stripe%N].n.Add(1) }

// Sum returns the sum.
func (c *Counter) Sum() (sum int64) {
	for i := range c {
		sum += c[i].n.Load()
	}
	return sum
}

// Drain returns the sum, and takes it out of the counter.
func (c *Counter) Drain() (sum int64) {
	for i := range c {
		if c[i].n.Load() != 0 {
			sum += c[i].n.Swap(0)
		}
	}
	return sum
}
