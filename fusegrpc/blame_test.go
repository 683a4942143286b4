package fusegrpc

import (
	"context"
	"net/netip"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

func fiveInARow() fusebox.Policy { return fusebox.Policy{Breaker: &fusebox.Breaker{Consecutive: 5}} }

func wantCulprit(t *testing.T, box *fusebox.Box, want string) {
	t.Helper()
	if got := webtest.Status(box, "g").Culprits; len(got) != 1 || got[0].Key != want {
		t.Errorf("the culprits are %+v, want %q", got, want)
	}
}

func TestABrokenMethodOpensAClientsBreakerForItselfAlone(t *testing.T) {
	box := newBox(t, fiveInARow())
	r := &fixture{unary: func(ctx context.Context) error {
		if method, _ := grpc.Method(ctx); method == unaryMethod {
			return status.Error(codes.Internal, "as planned")
		}
		return nil
	}}
	r.guardClient(box.Guard("g"), nil).start(t)
	for range 5 {
		r.want(t, codes.Internal)
	}
	webtest.Must(t, r.conn.Invoke(t.Context(), "/test.Shop/Look", &message{}, &message{}))
	r.want(t, codes.Unavailable)
	wantCulprit(t, box, unaryMethod)
}

func TestOneClientOpensAServersBreakerForItselfAlone(t *testing.T) {
	const header, bad = "x-forwarded-for", "203.0.113.1"
	box := newBox(t, fiveInARow())
	r := &fixture{unary: func(ctx context.Context) error {
		if first(metadata.ValueFromIncomingContext(ctx, header)) == bad {
			return status.Error(codes.Internal, "as planned")
		}
		return nil
	}}
	options := &ServerOptions{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	r.guardServer(box.Guard("g"), options).start(t)
	for range 5 {
		r.want(t, codes.Internal, header, bad)
	}
	r.want(t, codes.OK, header, "203.0.113.2")
	r.want(t, codes.Unavailable, header, bad)
	wantCulprit(t, box, unaryMethod+" from "+bad)
}

func TestOneClientOfAServerOpensTheBreakerOfItsCallsForItselfAlone(t *testing.T) {
	const header, bad = "x-forwarded-for", "203.0.113.1"
	box := newBox(t, fiveInARow())
	dependency := &fixture{unary: func(ctx context.Context) error {
		if first(metadata.ValueFromIncomingContext(ctx, "input")) == bad {
			return status.Error(codes.Internal, "as planned")
		}
		return nil
	}}
	dependency.guardClient(box.Guard("g"), nil).start(t)
	r := &fixture{unary: func(ctx context.Context) error {
		_, err := dependency.call(ctx, "input", first(metadata.ValueFromIncomingContext(ctx, header)))
		return err
	}}
	options := &ServerOptions{TrustedProxies: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}
	r.guardServer(newBox(t, fusebox.Policy{}).Guard("g"), options).start(t)
	for range 5 {
		r.want(t, codes.Internal, header, bad)
	}
	r.want(t, codes.OK, header, "203.0.113.2")
	r.want(t, codes.Unavailable, header, bad)
	wantCulprit(t, box, unaryMethod+" from "+bad)
}

func TestAServerThatShedsOrIsSwitchedOffIsNoOutage(t *testing.T) {
	for reason, want := range map[error]fusebox.Outcomes{
		fusebox.ErrFull: {Neutral: 9}, fusebox.ErrDegraded: {Neutral: 9}, fusebox.ErrOpen: {Failure: 5, Open: 4},
	} {
		box := newBox(t, fiveInARow())
		r := &fixture{unary: func(context.Context) error { return &fusebox.Rejection{Reason: reason} }}
		r.guardServer(fusebox.Guard{}, nil).guardClient(box.Guard("g"), nil).start(t)
		for range 9 {
			r.want(t, codes.Unavailable)
		}
		webtest.WaitForOutcomes(t, box, "g", want)
	}
}
