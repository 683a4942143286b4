// Package guidetest runs the rules files that users copy: the starter, the README's and the guide's.
// Each one, as printed, meets healthy traffic and then the faults that it is for.
package guidetest
