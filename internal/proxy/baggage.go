package proxy

import (
	"net/netip"
	"slices"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

// inherit takes the member out of the baggage that is forwarded, and believes it if
// the route's guard or an upstream's lists the client. Each attempt writes its own.
func (x *exchange) inherit(client netip.Addr) {
	value, found := httpguard.FindMember(x.out.Header)
	if !found {
		return
	}
	httpguard.ReplaceMember(x.out.Header, "")
	x.chain.Offer(value, func() bool {
		lists := func(up *upstream.Upstream) bool { return up.Guard.Inherit(client) }
		return x.route.guard.Inherit(client) || slices.ContainsFunc(x.route.to, lists)
	})
}

// propagatesTo reports whether an upstream is sent the member. One that is
// not told where requests come from is somebody else's, so only its own guard can ask for that.
func (x *exchange) propagatesTo(up *upstream.Upstream) bool {
	ours := up.Forwarded == nil || *up.Forwarded
	return up.Guard.Propagates() || ours && (x.chain.Inherited() || x.route.guard.Propagates())
}
