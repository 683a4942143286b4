package redisstore

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// Records of incidents are a hash of JSON by key. A sorted set scores each key by when
// it was last saved, in microseconds on Redis's clock. No two have the same score.
const (
	// maxIncidents is 1,000 incidents for each of ten instances.
	maxIncidents = 10_000
	incidentPage = 200
)

// saveIncidentsScript takes the most records and their lifetime, then each record's key and data.
var saveIncidentsScript = newScript(`
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local score = math.max(now, redis.call('ZREVRANGE', KEYS[2], 0, 0, 'WITHSCORES')[2] or 0)
for i = 3, #ARGV, 2 do
  score = score + 1
  redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 1])
  redis.call('ZADD', KEYS[2], string.format('%.0f', score), ARGV[i])
end
local expired = string.format('%.0f', now - ARGV[2] * 1000)
local old = math.max(redis.call('ZCARD', KEYS[2]) - ARGV[1], #redis.call('ZREVRANGEBYSCORE', KEYS[2], expired, '-inf'))
if old > 0 then
  local last = string.format('%d', old - 1)
  for _, key in ipairs(redis.call('ZRANGE', KEYS[2], 0, last)) do redis.call('HDEL', KEYS[1], key) end
  redis.call('ZREMRANGEBYRANK', KEYS[2], 0, last)
end
redis.call('PEXPIRE', KEYS[1], ARGV[2])
return redis.call('PEXPIRE', KEYS[2], ARGV[2])`)

// readIncidentsScript returns the score, key and data of one page of records between two scores, newest first.
var readIncidentsScript = newScript(`
local page = redis.call('ZREVRANGEBYSCORE', KEYS[2], ARGV[1], ARGV[2], 'WITHSCORES', 'LIMIT', 0, ARGV[3])
local found = {}
for i = 1, #page, 2 do
  found[#found + 1] = string.format('%.0f', page[i + 1])
  found[#found + 1] = page[i]
  found[#found + 1] = redis.call('HGET', KEYS[1], page[i]) or ''
end
return found`)

var _ store.IncidentKeeper = (*fleet)(nil)

func (f *fleet) incidentKeys() []string {
	shared := f.keys.prefix + "{" + f.namespace + "}:"
	return []string{shared + "incidents", shared + "incidents-saved"}
}

// SaveIncidents implements [store.IncidentKeeper].
func (f *fleet) SaveIncidents(ctx context.Context, records []store.Incident) error {
	for page := range slices.Chunk(records, incidentPage) {
		args := []string{strconv.Itoa(maxIncidents), milliseconds(store.KeepIncidentsFor)}
		for _, r := range page {
			args = append(args, r.Key, string(r.Data))
		}
		if _, err := f.do(ctx, saveIncidentsScript, run{f.incidentKeys(), args}); err != nil {
			return err
		}
	}
	return nil
}

// Incidents implements [store.IncidentKeeper].
func (f *fleet) Incidents(ctx context.Context, since time.Time) ([]store.Incident, time.Time, error) {
	const fields = 3
	var records []store.Incident
	next := since
	oldest := strconv.FormatInt(max(since.UnixMicro(), 0), 10)
	for newest := "+inf"; ; {
		args := []string{newest, oldest, strconv.Itoa(incidentPage)}
		page, err := f.list(ctx, readIncidentsScript, run{f.incidentKeys(), args})
		if err != nil {
			return nil, since, err
		}
		for r := range slices.Chunk(page, fields) {
			if len(records) == 0 {
				score, _ := strconv.ParseInt(r[0], 10, 64) // the script has formatted it
				next = time.UnixMicro(score + 1)
			}
			records = append(records, store.Incident{Key: r[1], Data: json.RawMessage(r[2])})
			newest = "(" + r[0]
		}
		if len(page) < fields*incidentPage {
			return records, next, nil
		}
	}
}
