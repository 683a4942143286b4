package redisstore

import (
	"cmp"
	"context"
	_ "embed"
	"fmt"
	"strconv"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/store"
)

// A sheet of usage is many small hashes, its parts, from a key to its tally. So no command
// on it takes long, not even its expiry. The parts share a slot, and sheets spread over the slots.
const (
	sheetParts = 2048
	// usageBatch and rowsAtOnce each keep Redis busy for a millisecond or two.
	usageBatch, rowsAtOnce = 100, 500
	partsAtOnce            = 128
	// replyLife is how long a batch can be sent again without being added twice.
	replyLife = 24 * time.Hour
)

var (
	//go:embed usage.lua
	usageLua       string
	addUsageScript = newScript(usageLua)

	tallyScript = newScript(`return {redis.call('HGET', KEYS[1], ARGV[1]) or ''}`)

	// scanUsageScript reads parts until it has ARGV[1] rows.
	// It returns their fields and values, and then how many it read.
	scanUsageScript = newScript(`
local reply, read = {}, 0
while read < #KEYS and #reply < 2 * ARGV[1] do
  read = read + 1
  for _, item in ipairs(redis.call('HGETALL', KEYS[read])) do reply[#reply + 1] = item end
end
reply[#reply + 1] = tostring(read)
return reply`)
)

var _ store.Ledger = (*fleet)(nil)

// sheet returns the start of the names of a sheet's keys.
func (k *keyspace) sheet(s store.Sheet) string {
	slot := uint64(fingerprint.Of(s.Period + s.Limit))
	return fmt.Sprintf("%susage:{%016x}:%s:%s:", k.prefix, slot, s.Period, s.Limit)
}

func partOf(key string) string { return strconv.FormatUint(uint64(fingerprint.Of(key))%sheetParts, 10) }

// BatchSize implements [store.Ledger].
func (*fleet) BatchSize() int { return usageBatch }

// AddUsage implements [store.Ledger].
func (f *fleet) AddUsage(ctx context.Context, batches []store.Batch) []store.BatchResult {
	results := make([]store.BatchResult, len(batches))
	for i, batch := range batches {
		if i > 0 && results[i-1].Err != nil && !isErrorReply(results[i-1].Err) {
			results[i].Err = results[i-1].Err // each would wait for its own timeout
			continue
		}
		results[i].Added, results[i].Err = f.addUsage(ctx, batch)
	}
	return results
}

func (f *fleet) addUsage(ctx context.Context, batch store.Batch) ([]store.Added, error) {
	sheet, sequence := f.keys.sheet(batch.Sheet), ""
	if batch.Writer != "" {
		sequence = strconv.FormatInt(batch.Sequence, 10)
	}
	r := run{
		keys: []string{sheet + "by-" + batch.Writer},
		args: []string{
			sequence, strconv.FormatInt(batch.Expires.UnixMilli(), 10), milliseconds(replyLife),
			strconv.Itoa(store.MaxSheetKeys / sheetParts), store.OtherKeys, strconv.FormatInt(batch.Follows, 10),
		},
	}
	for _, a := range batch.Additions {
		part := indexOf(&r.keys, sheet+partOf(a.Key))
		amounts := appendDoubles([]byte{flag(a.SetsLabel)}, float64(a.Charged), float64(a.Refunded))
		r.args = append(r.args, strconv.Itoa(part), a.Key, string(a.Floor.Append(amounts)))
	}
	reply, err := f.list(ctx, addUsageScript, r)
	if err != nil {
		return nil, err
	}
	if len(reply) == 1 {
		return nil, store.ErrUsageLost
	}
	if len(reply) != 2*len(batch.Additions) {
		return nil, fmt.Errorf("redis: the usage script replied with %d items for %d keys",
			len(reply), len(batch.Additions))
	}
	added := make([]store.Added, len(batch.Additions))
	for i := range added {
		before, beforeErr := store.ParseTally([]byte(reply[2*i]))
		after, afterErr := store.ParseTally([]byte(reply[2*i+1]))
		if err := cmp.Or(beforeErr, afterErr); err != nil {
			return nil, err
		}
		added[i] = store.Added{Tally: after, NotifiedBefore: before.Notified}
	}
	return added, nil
}

// Tally implements [store.Ledger].
func (f *fleet) Tally(ctx context.Context, sheet store.Sheet, key string) (store.Tally, error) {
	reply, err := f.list(ctx, tallyScript, run{[]string{f.keys.sheet(sheet) + partOf(key)}, []string{key}})
	if err != nil {
		return store.Tally{}, err
	}
	return store.ParseTally([]byte(reply[0]))
}

// ScanUsage implements [store.Ledger].
func (f *fleet) ScanUsage(ctx context.Context, sheet store.Sheet, visit func(string, store.Tally) error) error {
	parts := make([]string, sheetParts)
	prefix := f.keys.sheet(sheet)
	for i := range parts {
		parts[i] = prefix + strconv.Itoa(i)
	}
	var others store.Tally // each part has its own
	for len(parts) > 0 {
		next := run{parts[:min(len(parts), partsAtOnce)], []string{strconv.Itoa(rowsAtOnce)}}
		reply, err := f.list(ctx, scanUsageScript, next)
		if err != nil {
			return err
		}
		for ; len(reply) > 1; reply = reply[2:] {
			tally, err := store.ParseTally([]byte(reply[1]))
			if reply[0] == store.OtherKeys {
				others.Charged += tally.Spent()
			} else if err == nil {
				err = visit(reply[0], tally)
			}
			if err != nil {
				return err
			}
		}
		read, _ := strconv.Atoi(reply[0])
		parts = parts[read:]
	}
	if others.Charged == 0 {
		return nil
	}
	return visit(store.OtherKeys, others)
}
