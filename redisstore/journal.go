package redisstore

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// The journal is a sorted set of `"NAME" JSON` members, scored by time in microseconds, or just
// above the newest score. No two have the same score.
// In a set, entries offered again after a lost reply are kept once.
const (
	journalSize = 10_000
	journalTTL  = 30 * 24 * time.Hour
	journalPage = 500
)

// appendJournalScript takes the journal's size and lifetime, then each entry's time, or 0, and member.
var appendJournalScript = newScript(`
for i = 3, #ARGV, 2 do
  local score = ARGV[i]
  if score == '0' then score = redis.call('ZREVRANGE', KEYS[1], 0, 0, 'WITHSCORES')[2] or 0 end
  while redis.call('ZREVRANGEBYSCORE', KEYS[1], score, score)[1] do
    -- The next number up: a whole microsecond each would push a burst of entries past later ones.
    local _, exponent = math.frexp(score)
    score = string.format('%.17g', score + 2 ^ (exponent - 53))
  end
  redis.call('ZADD', KEYS[1], 'NX', score, ARGV[i + 1])
end
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, string.format('%d', -1 - ARGV[1]))
return redis.call('PEXPIRE', KEYS[1], ARGV[2])`)

// readJournalScript looks at one page of entries below a score. It returns those
// with a prefix, and then where to go on from, which is empty at the end.
var readJournalScript = newScript(`
local page = redis.call('ZREVRANGEBYSCORE', KEYS[1], ARGV[1], '-inf', 'WITHSCORES', 'LIMIT', 0, ARGV[2])
local found = {}
for i = 1, #page, 2 do
  if string.sub(page[i], 1, #ARGV[3]) == ARGV[3] then found[#found + 1] = page[i] end
end
found[#found + 1] = #page == 2 * ARGV[2] and '(' .. page[#page] or ''
return found`)

// Append implements [store.Store].
func (f *fleet) Append(ctx context.Context, entries []store.Entry) error {
	for page := range slices.Chunk(entries, journalPage) {
		args := []string{strconv.Itoa(journalSize), milliseconds(journalTTL)}
		for _, e := range page {
			args = append(args, strconv.FormatInt(max(e.Time.UnixMicro(), 0), 10), strconv.Quote(e.Name)+" "+string(e.Data))
		}
		if _, err := f.do(ctx, appendJournalScript, run{[]string{f.keys.journal}, args}); err != nil {
			return err
		}
	}
	return nil
}

// Journal implements [store.Store].
func (f *fleet) Journal(ctx context.Context, name string, n int) ([]store.Entry, error) {
	prefix, size := "", min(n, journalPage)
	if name != "" {
		prefix, size = strconv.Quote(name), journalPage
	}
	var entries []store.Entry
	for from := "+inf"; from != "" && len(entries) < n; {
		page, err := f.list(ctx, readJournalScript, run{[]string{f.keys.journal}, []string{from, strconv.Itoa(size), prefix}})
		if err != nil {
			return nil, err
		}
		from = page[len(page)-1]
		for _, member := range page[:len(page)-1] {
			if e, ok := parseEntry(member); ok && len(entries) < n {
				entries = append(entries, e)
			}
		}
	}
	return entries, nil
}

func parseEntry(member string) (store.Entry, bool) {
	quoted, err := strconv.QuotedPrefix(member)
	if err != nil {
		return store.Entry{}, false
	}
	name, err := strconv.Unquote(quoted)
	data := json.RawMessage(strings.TrimSpace(member[len(quoted):]))
	return store.Entry{Name: name, Data: data}, err == nil && json.Valid(data)
}

func milliseconds(d time.Duration) string { return strconv.FormatInt(d.Milliseconds(), 10) }
