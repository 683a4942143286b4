package redisstore

import (
	"context"
	"encoding/hex"
	"time"

	"github.com/fusebox/fusebox/internal/store"
)

// keepKeyFor is how long the signing key outlives its last use.
const keepKeyFor = 30 * 24 * time.Hour

// signingKeyScript takes the offer in hexadecimal and its lifetime. It replaces a value that is no key.
var signingKeyScript = newScript(`
local key = redis.call('GET', KEYS[1])
if not key or #key ~= #ARGV[1] or string.find(key, '%X') then key = ARGV[1] end
redis.call('SET', KEYS[1], key, 'PX', ARGV[2])
return {key}`)

var _ store.KeyKeeper = (*fleet)(nil)

// SigningKey implements [store.KeyKeeper].
func (f *fleet) SigningKey(ctx context.Context, offer []byte) ([]byte, error) {
	name := f.keys.prefix + "{" + f.namespace + "}:signing-key"
	args := []string{hex.EncodeToString(offer), milliseconds(keepKeyFor)}
	reply, err := f.list(ctx, signingKeyScript, run{[]string{name}, args})
	if err != nil {
		return nil, err
	}
	return hex.DecodeString(reply[0])
}
