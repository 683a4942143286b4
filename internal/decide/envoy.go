package decide

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"time"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	ratelimitv3 "github.com/envoyproxy/go-control-plane/envoy/extensions/common/ratelimit/v3"
	rlsv3 "github.com/envoyproxy/go-control-plane/envoy/service/ratelimit/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

const (
	maxDescriptors = 64
	// maxMessageBytes has room for several copies of the longest headers that Envoy takes by
	// default. With less, a client could provoke an error, on which Envoy fails open.
	maxMessageBytes = 512 << 10
)

// envoyService is Envoy's rate-limit service, version 3.
type envoyService struct{ *Server }

// ShouldRateLimit charges all of a request's descriptors or none,
// except that a descriptor's own hits are always charged.
func (s envoyService) ShouldRateLimit(ctx context.Context, req *rlsv3.RateLimitRequest) (*rlsv3.RateLimitResponse, error) {
	snap := s.snapshot.Load()
	guards, err := snap.guardsOf(req)
	if err != nil {
		return nil, err
	}
	// Redis and queues get half of Envoy's timeout, which leaves the rest for the response to arrive.
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	line := snap.beginLine(accesslog.ViaEnvoy, nil)
	decisions, err := fusebox.CheckAll(line.context(ctx), guards...)
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
		return nil, status.FromContextError(err).Err()
	}
	line.endDescriptors(snap, req, guards, err)

	res := &rlsv3.RateLimitResponse{OverallCode: codeOf(err == nil), Statuses: make([]*rlsv3.RateLimitResponse_DescriptorStatus, len(decisions))}
	for i, d := range decisions {
		res.Statuses[i] = descriptorStatus(d)
	}
	if err != nil {
		p := httpguard.ProblemOf(err)
		res.ResponseHeadersToAdd = []*corev3.HeaderValue{{Key: httpguard.ReasonHeader, Value: string(p.Reason)}}
		if p.RetryAfter > 0 {
			res.ResponseHeadersToAdd = append(res.ResponseHeadersToAdd, &corev3.HeaderValue{Key: "Retry-After", Value: strconv.FormatInt(p.RetryAfter, 10)})
		}
	}
	return res, nil
}

// guardsOf returns a guard for each descriptor, with its labels and cost. One that nothing limits has the zero Guard.
func (s *snapshot) guardsOf(req *rlsv3.RateLimitRequest) ([]fusebox.Guard, error) {
	descriptors := req.GetDescriptors()
	switch {
	case req.GetDomain() == "":
		return nil, status.Error(codes.InvalidArgument, "the request has no domain")
	case len(descriptors) > maxDescriptors:
		return nil, status.Errorf(codes.InvalidArgument, "the request has %d descriptors, and the most is %d", len(descriptors), maxDescriptors)
	}
	guards := make([]fusebox.Guard, len(descriptors))
	var replaced []string
	for i, d := range descriptors {
		if n := len(d.GetEntries()); n > section.MaxEntries {
			return nil, status.Errorf(codes.InvalidArgument, "descriptor %d has %d entries, and the most is %d", i, n, section.MaxEntries)
		}
		rule := s.match(req.GetDomain(), d)
		if rule == nil || d.GetIsNegativeHits() { // a refund is not granted, and must not be charged
			continue
		}
		guards[i] = rule.labelled(d).Cost(costOf(req, d))
		if d.GetHitsAddend().GetValue() > 0 { // that is how Envoy reports usage after a call, and nothing else marks it
			guards[i] = guards[i].By(label.Used, "true")
		}
		if own := d.GetLimit(); own != nil {
			rate, err := ownRate(own)
			if err != nil {
				return nil, status.Errorf(codes.InvalidArgument, "descriptor %d: %v", i, err)
			}
			guards[i] = guards[i].By(label.OwnRate, rate.String())
		}
		replaced = append(replaced, rule.Replaces...)
	}
	for i := range guards {
		if slices.Contains(replaced, guards[i].Name()) {
			guards[i] = fusebox.Guard{}
		}
	}
	return guards, nil
}

func (s *snapshot) match(domain string, d *ratelimitv3.RateLimitDescriptor) *envoyRule {
	node := s.Envoy[domain]
	for _, entry := range d.GetEntries() {
		node = node.Next(entry.GetKey(), entry.GetValue())
	}
	if i, ok := node.Rule(); ok {
		return &s.envoy[i]
	}
	return nil
}

// labelled returns the rule's guard with the labels of a descriptor that matches the rule.
func (r *envoyRule) labelled(d *ratelimitv3.RateLimitDescriptor) fusebox.Guard {
	guard := r.guard
	for i, name := range guard.Labels() {
		if entry := r.entries[i]; entry >= 0 {
			guard = guard.By(name, label.Normal(name, d.GetEntries()[entry].GetValue()))
		}
	}
	return guard
}

// costOf prefers the descriptor's own hits_addend, which may be zero. The request's zero means one.
func costOf(req *rlsv3.RateLimitRequest, d *ratelimitv3.RateLimitDescriptor) int {
	hits := uint64(max(req.GetHitsAddend(), 1))
	if own := d.GetHitsAddend(); own != nil {
		hits = own.GetValue()
	}
	return int(min(hits, math.MaxInt))
}

func codeOf(allowed bool) rlsv3.RateLimitResponse_Code {
	if allowed {
		return rlsv3.RateLimitResponse_OK
	}
	return rlsv3.RateLimitResponse_OVER_LIMIT
}

func descriptorStatus(d fusebox.Decision) *rlsv3.RateLimitResponse_DescriptorStatus {
	s := &rlsv3.RateLimitResponse_DescriptorStatus{Code: codeOf(d.Allowed)}
	if d.Limit == "" || d.Rate.Unlimited {
		return s
	}
	reset := d.Reset
	if !d.Allowed {
		reset = d.RetryAfter
	}
	s.CurrentLimit, s.LimitRemaining = envoyRate(d.Limit, d.Rate), clamp32(d.Remaining)
	s.DurationUntilReset = durationpb.New((reset + time.Second - 1).Truncate(time.Second)) // Envoy would round it down
	return s
}
