package httpguard

import (
	"context"
	"maps"
	"net/http"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/chain"
)

// RetriedHeader marks an error that has had its retries, so that the callers above do not multiply them.
const RetriedHeader = "Fusebox-Retried"

// WithInheritedPriority returns ctx with the priority that r has inherited. Normal is that
// of a request which nobody has ranked, so it leaves the service's own choice alone.
func WithInheritedPriority(ctx context.Context, r *chain.Request) context.Context {
	if p := fusebox.Priority(r.InheritedPriority()); p != fusebox.Normal {
		return fusebox.WithPriority(ctx, p)
	}
	return ctx
}

// MemberFor returns the value of the baggage member for a message that goes on with ctx, or "" if it gets none.
// Found says whether the message has one already, which is never kept as it is: a client may have written it.
func MemberFor(ctx context.Context, propagate, found bool) string {
	if !propagate && (!found || !chain.Of(ctx).PassesOn()) {
		return ""
	}
	return chain.MemberFor(ctx, int(fusebox.PriorityOf(ctx))).String()
}

// FindMember is [chain.Protocol.Find] for a header.
func FindMember(h http.Header) (value string, found bool) {
	return chain.HTTP.Find(func(name string) []string { return h[name] })
}

// ReplaceMember is [chain.Protocol.Replace] for a header.
func ReplaceMember(h http.Header, value string) {
	chain.HTTP.Replace(func(name string) []string { return h[name] }, func(name string, lines []string) {
		h[name] = lines
		if len(lines) == 0 {
			delete(h, name)
		}
	}, value)
}

// WithMember returns h with the member that [MemberFor] gives and no other. If that is a change, it returns a copy.
func WithMember(ctx context.Context, h http.Header, propagate bool) http.Header {
	_, found := FindMember(h)
	if !found && !propagate {
		return h
	}
	changed := make(http.Header, len(h)+1)
	maps.Copy(changed, h)
	ReplaceMember(changed, MemberFor(ctx, propagate, found))
	return changed
}

// Hear tells the request that ctx belongs to what the response to one of its calls says of the services below.
func Hear(ctx context.Context, status int, h http.Header) {
	if saysShed(h) {
		chain.Of(ctx).NoteShed()
	}
	if h[RetriedHeader] != nil && retryable(status, h) {
		chain.NoteRetried(ctx)
	}
}

func saysShed(h http.Header) bool {
	reason := h[ReasonHeader]
	return len(reason) > 0 && Cause(reason[0]) == Full
}

// MarkRetried says in the header of an error that one of r's calls has had its retries, if one has.
func MarkRetried(h http.Header, r *chain.Request) {
	if r.Retried() {
		h.Set(RetriedHeader, "true")
	}
}

// Mark says in the header of a handler's response, if that is an error, what became of r's calls.
func Mark(status int, h http.Header, r *chain.Request) {
	if retryable(status, h) {
		MarkRetried(h, r)
	}
	if !r.Shed() || !failed(status, h) {
		return
	}
	if reason := Cause(h.Get(ReasonHeader)); reason == "" || reason == Failure { // any other says more
		h.Set(ReasonHeader, string(Full))
	}
}

// Marked adds to a response's error what its header or its trailers say of the services below.
// A service that fails because its own call was shed is working as it should. Nor is it overloaded, unless its status
// says so: a limit in front of it would also shed the requests that do not need that call.
func Marked(err error, shed, retried bool) error {
	if err == nil {
		return nil
	}
	if shed {
		err = fusebox.Neutral(chain.Mark(err, chain.ErrShed))
	}
	if retried {
		err = chain.Mark(err, chain.ErrRetried)
	}
	return err
}
