package redisstore

import (
	"context"
	"crypto/sha1" //nolint:gosec // Redis names scripts by their SHA-1
	"encoding/hex"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/rueidis"
)

// A link is a connected client. After a failure it is replaced, so that the primary
// is looked up again through DNS, a sentinel or the cluster's slot map.
//
// Commands share one pipelined connection to each server. Handing a command to
// that connection's goroutines costs more than a nearby server's reply does, so
// a link has a second, direct one, which a lone caller reads and writes itself.
type link struct {
	client  rueidis.Client
	cluster bool

	direct sync.Mutex // held by whoever uses the direct connection
	warm   bool       // it worked when last used, so it needs no dialling
	warmed time.Time
}

// keepAliveEvery is how often an idle connection is used, so that no server or firewall closes it.
const keepAliveEvery = 20 * time.Second

// backgroundTimeout is the timeout for work that no rate-limited call waits for.
func (c *config) backgroundTimeout() time.Duration { return max(c.timeout, time.Second) }

func (c *config) dial(addrs []string) (*link, error) {
	o := c.client
	o.InitAddress = slices.Clone(addrs)
	o.ClientName = "fusebox"
	o.ClientSetInfo = rueidis.DisableClientSetInfo
	o.DisableCache = true
	o.DisableRetry = true          // a resent script may charge twice
	o.DisableAutoPipelining = true // only commands marked ToPipe are pipelined
	o.PipelineMultiplex = -1       // one connection, so that commands keep their order
	o.ReadBufferEachConn, o.WriteBufferEachConn = 64<<10, 64<<10
	o.Dialer = net.Dialer{Timeout: c.backgroundTimeout(), KeepAlive: keepAliveEvery} // rueidis also pings this often
	o.ConnWriteTimeout = 2 * c.backgroundTimeout()
	o.Sentinel.Dialer = o.Dialer
	o.Sentinel.TopologyRefreshInterval = time.Second
	o.ClusterOption.ShardsRefreshInterval = time.Second
	client, err := rueidis.NewClient(o)
	if refusal, refused := errors.AsType[*rueidis.RedisError](err); refused {
		// Some servers and Redis proxies lack CLIENT, and the name is only a courtesy.
		o.ClientName = ""
		// Valkey without HELLO asks for the password before it says that it lacks the command.
		o.AlwaysRESP2 = strings.HasPrefix(refusal.Error(), "NOAUTH")
		client, err = rueidis.NewClient(o)
	}
	if err != nil {
		return nil, err
	}
	return &link{client: client, cluster: client.Mode() == rueidis.ClientModeCluster}, nil
}

// keepWarm opens the direct connection, or keeps it from being closed as idle.
func (l *link) keepWarm(ctx context.Context) {
	if l.cluster || !l.direct.TryLock() {
		return
	}
	defer l.direct.Unlock()
	if !l.warm || time.Since(l.warmed) >= keepAliveEvery {
		l.warm = l.client.Do(ctx, l.client.B().Ping().Build()).Error() == nil
		l.warmed = time.Now()
	}
}

// takeDirect locks the direct connection if it is free and warm.
func (l *link) takeDirect() bool {
	locked := l.direct.TryLock()
	if locked && !l.warm {
		l.direct.Unlock()
		return false
	}
	return locked
}

// A script is Lua source and the name under which Redis caches it.
type script struct{ source, sha string }

func newScript(source string) *script {
	sum := sha1.Sum([]byte(source)) //nolint:gosec // see the import
	return &script{source, hex.EncodeToString(sum[:])}
}

// A run is the keys and arguments of one script execution. On a cluster its keys share a slot.
type run struct{ keys, args []string }

func (l *link) evalShaCommand(s *script, r run) rueidis.Completed {
	return l.client.B().Evalsha().Sha1(s.sha).Numkeys(int64(len(r.keys))).Key(r.keys...).Arg(r.args...).Build()
}

func (l *link) evalCommand(s *script, r run) rueidis.Completed {
	return l.client.B().Eval().Script(s.source).Numkeys(int64(len(r.keys))).Key(r.keys...).Arg(r.args...).Build()
}

// unknownScript reports a NOSCRIPT reply. Only that proves that nothing ran,
// so only then is a script sent again.
func unknownScript(result rueidis.RedisResult) bool {
	err, ok := rueidis.IsRedisErr(result.Error())
	return ok && err.IsNoScript()
}

// eval makes the runs in one round trip, or two where the script is not cached.
func (l *link) eval(ctx context.Context, s *script, runs ...run) []rueidis.RedisResult {
	commands := make([]rueidis.Completed, len(runs))
	for i, r := range runs {
		commands[i] = l.evalShaCommand(s, r).ToPipe()
	}
	results := l.client.DoMulti(ctx, commands...)
	var missed []int
	var again []rueidis.Completed
	for i, result := range results {
		if unknownScript(result) {
			missed, again = append(missed, i), append(again, l.evalCommand(s, runs[i]).ToPipe())
		}
	}
	for i, result := range l.client.DoMulti(ctx, again...) {
		results[missed[i]] = result
	}
	return results
}

// evalDirect makes one run on the connection that takeDirect locked, and unlocks it.
func (l *link) evalDirect(ctx context.Context, s *script, r run) rueidis.RedisResult {
	defer l.direct.Unlock()
	result := l.client.Do(ctx, l.evalShaCommand(s, r))
	if unknownScript(result) {
		result = l.client.Do(ctx, l.evalCommand(s, r))
	}
	l.warm = result.NonRedisError() == nil
	return result
}
