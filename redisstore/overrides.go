package redisstore

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// Overrides are a hash of "DROP JSON" values, where DROP is when Redis may
// forget one, in milliseconds on its own clock. Each change sets a random
// revision, because a counter could repeat after a restart or a failover.

// The epoch is a random value that outlives the overrides. Another one means that Redis has lost its data.
const epochTTL = 400 * 24 * time.Hour

const currentRevision = `
local revision = (redis.call('GET', KEYS[2]) or '') .. ':' .. redis.call('HLEN', KEYS[1]) .. ':' .. (redis.call('GET', KEYS[3]) or '')`

// changeOverridesScript takes the revision that must be current, if any, and the next one. Then, for each
// change, come a field, a lifetime and the JSON, which is empty to delete it. It returns 1 if it made them.
var changeOverridesScript = newScript(currentRevision + `
if ARGV[1] ~= '' and ARGV[1] ~= revision then return 0 end
local now = redis.call('TIME')[1] * 1000
redis.call('SET', KEYS[2], ARGV[2], 'PX', 60000)
for i = 3, #ARGV, 3 do
  if ARGV[i + 2] ~= '' then
    redis.call('HSET', KEYS[1], ARGV[i], string.format('%.0f ', now + ARGV[i + 1]) .. ARGV[i + 2])
  else
    redis.call('HDEL', KEYS[1], ARGV[i])
  end
end
local all, last = redis.call('HGETALL', KEYS[1]), now + 60000
for i = 1, #all, 2 do
  local drop = tonumber(string.match(all[i + 1], '^%d+')) or 0
  if drop <= now then redis.call('HDEL', KEYS[1], all[i]) end
  last = math.max(last, drop)
end
for i = 1, 2 do redis.call('PEXPIREAT', KEYS[i], string.format('%.0f', last)) end
return 1`)

// readOverridesScript takes a revision, and an epoch with its lifetime for a Redis that has none. Unless that
// revision is current, it returns the hash and then the current one. The hash's size is part of the revision,
// as eviction can take one key and leave the other.
var readOverridesScript = newScript(`
if redis.call('TTL', KEYS[3]) < ARGV[3] - 86400 then
  redis.pcall('SET', KEYS[3], redis.call('GET', KEYS[3]) or ARGV[2], 'EX', ARGV[3]) -- a full Redis can still be read
end` + currentRevision + `
if revision == ARGV[1] and redis.call('EXISTS', KEYS[1]) <= redis.call('EXISTS', KEYS[2]) then return {} end
local all = redis.call('HGETALL', KEYS[1])
all[#all + 1] = revision
return all`)

// overrideGrace keeps an override in Redis past its end, so that each Box ends
// it by its own clock and none mistakes its removal for an undo.
const overrideGrace = time.Minute

type storedOverride struct {
	Expires time.Time       `json:"expires"`
	Data    json.RawMessage `json:"data"`
}

// Put implements [store.Store].
func (f *fleet) Put(ctx context.Context, o store.Override) error {
	if _, err := f.connected(); err != nil {
		return err
	}
	for made := false; !made; {
		revision, err := f.checkPrecondition(ctx)
		if err != nil {
			return err
		}
		if made, err = f.changeOverrides(ctx, revision, o); err != nil && isRefusal(err) {
			return err
		} else if err != nil {
			return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
		}
	}
	if err := f.Refresh(ctx); err != nil {
		return fmt.Errorf("%w: %w", store.ErrUnconfirmed, err)
	}
	return nil
}

// checkPrecondition returns the revision at which a change's precondition holds, or "" if it has none.
func (f *fleet) checkPrecondition(ctx context.Context) (revision string, err error) {
	check := store.Precondition(ctx)
	if check == nil {
		return "", nil
	}
	if err := f.Refresh(ctx); err != nil {
		return "", err
	}
	f.refreshMu.Lock()
	revision = f.revision
	f.refreshMu.Unlock()
	return revision, check()
}

// Delete implements [store.Store].
func (f *fleet) Delete(ctx context.Context, key string) error {
	return f.Put(ctx, store.Override{Key: key})
}

func (f *fleet) changeOverrides(ctx context.Context, ifRevision string, changes ...store.Override) (made bool, err error) {
	args := []string{ifRevision, rand.Text()}
	for _, o := range changes {
		var value []byte
		if o.Data != nil {
			if value, err = json.Marshal(storedOverride{o.Expires.UTC(), o.Data}); err != nil {
				return false, fmt.Errorf("redis: encoding the override: %w", err)
			}
		}
		args = append(args, o.Key, milliseconds(time.Until(o.Expires)+overrideGrace), string(value))
	}
	result, err := f.do(ctx, changeOverridesScript, run{f.overrideKeyNames(), args})
	made, _ = result.AsBool()
	return made && err == nil, err
}

func (f *fleet) overrideKeyNames() []string {
	return []string{f.keys.overrides, f.keys.revision, f.keys.epoch}
}

// Repair implements [store.Fleet].
func (f *fleet) Repair(ctx context.Context) error {
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	var changes []store.Override
	var done func()
	if f.notify(func(h store.Host) { changes, done = h.Repairs() }); len(changes) == 0 {
		return nil
	}
	made, err := f.changeOverrides(ctx, f.revision, changes...)
	if made {
		f.notify(func(store.Host) { done() })
	}
	return err
}

// Refresh implements [store.Fleet].
func (f *fleet) Refresh(ctx context.Context) error {
	// One reader at a time, so that an older set never follows a newer one.
	f.refreshMu.Lock()
	defer f.refreshMu.Unlock()
	args := []string{f.revision, rand.Text(), strconv.Itoa(int(epochTTL.Seconds()))}
	reply, err := f.list(ctx, readOverridesScript, run{f.overrideKeyNames(), args})
	if err != nil || len(reply) == 0 {
		return err
	}
	var all []store.Override
	for ; len(reply) > 1; reply = reply[2:] {
		_, value, _ := strings.Cut(reply[1], " ")
		var o storedOverride
		// One damaged value must not take the other overrides with it.
		if json.Unmarshal([]byte(value), &o) == nil && o.Expires.After(time.Now()) {
			all = append(all, store.Override{Key: reply[0], Expires: o.Expires, Data: o.Data})
		}
	}
	if f.revision != "" && epochOf(f.revision) != epochOf(reply[0]) {
		f.notify(store.Host.DataLost)
	}
	f.revision = reply[0]
	f.notify(func(h store.Host) { h.Overrides(all) })
	return nil
}

func epochOf(revision string) string { return revision[strings.LastIndexByte(revision, ':')+1:] }
