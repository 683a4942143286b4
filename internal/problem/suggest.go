package problem

import (
	"fmt"
	"iter"
	"strings"
)

const (
	maxSuggestions = 100         // in one list
	maxWord        = 200         // bytes; longer words and names are not compared
	maxWork        = 100_000_000 // pairs of bytes compared for one list: a few tenths of a second
)

// Suggest returns `; did you mean "NAME"?` for the known name nearest to word,
// or nothing if none is near.
func Suggest(word string, known iter.Seq[string]) string {
	if len(word) > maxWord {
		return ""
	}
	word = strings.ToLower(word)
	var best string
	least := max(2, len(word)/3) + 1 // the distance to beat
	for name := range known {
		if len(name) > maxWord {
			continue
		}
		lower := strings.ToLower(name)
		d := distance(word, lower)
		// A part of a name, such as "pay" for "payment", is near however much is missing.
		isPart := strings.Contains(lower, word) || strings.Contains(word, lower)
		if isPart && min(len(word), len(name)) >= 3 {
			d = min(d, 2)
		}
		if d < least || d == least && name < best {
			best = name
			least = d
		}
	}
	if best == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", best)
}

// work returns the pairs of bytes that Suggest would compare, at most.
func work(word string, known iter.Seq[string]) (pairs int64) {
	for name := range known {
		pairs += int64(len(word)) * int64(len(name))
	}
	return pairs
}

// distance counts the bytes to insert, delete or change to turn a into b.
func distance(a, b string) int {
	// After step i, row[j] is the distance from a[:i+1] to b[:j].
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			change := diagonal
			if a[i] != b[j] {
				change++
			}
			diagonal = row[j+1]
			row[j+1] = min(change, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
