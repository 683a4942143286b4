package redisstore

import (
	"encoding/binary"
	"encoding/hex"

	"github.com/redis/rueidis"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// format is in every key's name, so builds that store things differently never
// read each other's values.
const format = "v1"

// A keyspace names the keys of one namespace. The part in braces picks the
// cluster slot. It comes before any text that a user chose.
type keyspace struct {
	prefix string
	// These share a slot.
	overrides, revision, epoch, journal, roster, reports, runs, notices, notifier string
	changes, drops, index, history                                                string
}

func newKeyspace(namespace string) keyspace {
	prefix := "fusebox:" + namespace + ":" + format + ":"
	shared := prefix + "{" + namespace + "}:"
	return keyspace{
		prefix: prefix, overrides: shared + "overrides", revision: shared + "revision", epoch: shared + "epoch", journal: shared + "journal",
		roster: shared + "roster", reports: shared + "reports", runs: shared + "runs", notices: shared + "notices", notifier: shared + "notifier",
		changes: shared + "changes", drops: shared + "drops", index: shared + "index", history: shared + "history",
	}
}

// A counter is one caller under one limit.
type counter struct {
	caller fingerprint.Sum
	limit  string
	// tier names the key that holds the tier of the caller's latest charge, in place of the count.
	tier bool
}

// counters names the keys of counters, in one buffer. All of a caller's limits
// share a slot, and callers spread over the slots.
func (k *keyspace) counters(counters []counter) []string {
	size := 0
	for _, c := range counters {
		size += len(k.prefix) + len("tier:{0123456789abcdef}:") + len(c.limit)
	}
	text, names := make([]byte, 0, size), make([]string, len(counters))
	for i, c := range counters {
		start := len(text)
		if text = append(text, k.prefix...); c.tier {
			text = append(text, "tier:"...)
		}
		text = append(text, '{')
		text = append(append(appendHashTag(text, c.caller), "}:"...), c.limit...)
		names[i] = rueidis.BinaryString(text[start:])
	}
	return names
}

// appendHashTag adds the text between the braces of a caller's keys.
func appendHashTag(text []byte, caller fingerprint.Sum) []byte {
	var sum [8]byte
	binary.BigEndian.PutUint64(sum[:], uint64(caller))
	return hex.AppendEncode(text, sum[:])
}

func hashTag(caller fingerprint.Sum) string {
	return string(appendHashTag(make([]byte, 0, 16), caller))
}
