// Package moving tests what the manual says of gobreaker and x/time/rate, against those libraries.
package moving
