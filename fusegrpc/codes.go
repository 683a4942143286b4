package fusegrpc

import (
	"errors"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/httpwatch"
)

// Trailers.
const (
	reasonKey   = "fusebox-reason"
	retriedKey  = "fusebox-retried"
	pushbackKey = "grpc-retry-pushback-ms"
	// retryAfterKey gives the wait in seconds, also when the pushback forbids a retry.
	retryAfterKey = "retry-after"
)

// Classify marks a gRPC error for a guard, by its code.
//
// UNAVAILABLE, DEADLINE_EXCEEDED, INTERNAL, UNKNOWN and DATA_LOSS are failures,
// the last of them [fusebox.Permanent]. RESOURCE_EXHAUSTED and CANCELLED are
// [fusebox.Neutral], and the latter is not retried. The other codes are a
// healthy server's normal responses, and so [fusebox.Benign]. UNAVAILABLE and
// RESOURCE_EXHAUSTED are also [fusebox.Overloaded], unless a message was too large.
//
// The interceptors use it by default. Call it yourself to make a gRPC call
// inside [fusebox.GetOr], where it can have a fallback.
func Classify(err error) error {
	if err == nil || errors.Is(err, fusebox.ErrRejected) {
		return err
	}
	switch code := status.Code(err); code {
	case codes.ResourceExhausted:
		if tooLarge(status.Convert(err)) {
			return httpguard.ClientFault(err)
		}
		return fusebox.Overloaded(fusebox.Neutral(err))
	case codes.Unavailable:
		return fusebox.Overloaded(err)
	case codes.Canceled:
		return httpguard.ClientFault(err)
	case codes.DataLoss:
		return fusebox.Permanent(err)
	default:
		if code != codes.OK && isResponse(code) {
			return fusebox.Benign(err)
		}
		return err
	}
}

// isResponse reports whether a code is a healthy server's response, which another attempt would not change.
func isResponse(code codes.Code) bool {
	switch code {
	case codes.OK, codes.InvalidArgument, codes.NotFound, codes.AlreadyExists, codes.PermissionDenied, codes.Unauthenticated,
		codes.FailedPrecondition, codes.Aborted, codes.OutOfRange, codes.Unimplemented:
		return true
	}
	return false
}

// A guardError is a guard's own error as a gRPC status. It works with both
// [status.Code] and [errors.Is], for the errors of package fusebox.
type guardError struct {
	cause  error
	code   codes.Code
	reason string
}

func (e *guardError) Error() string              { return e.GRPCStatus().String() }
func (e *guardError) GRPCStatus() *status.Status { return status.New(e.code, e.cause.Error()) }
func (e *guardError) Unwrap() error              { return e.cause }

// asGuardError returns err as a status if a guard caused it, and otherwise nil.
func asGuardError(err error) *guardError {
	if own, ok := errors.AsType[*guardError](err); ok {
		return own
	}
	switch {
	case errors.Is(err, fusebox.ErrLimited):
		return &guardError{err, codes.ResourceExhausted, "limited"}
	case errors.Is(err, fusebox.ErrOpen):
		return &guardError{err, codes.Unavailable, "open"}
	case errors.Is(err, fusebox.ErrFull):
		return &guardError{err, codes.Unavailable, "full"}
	case errors.Is(err, fusebox.ErrDegraded):
		return &guardError{err, codes.Unavailable, "degraded"}
	case errors.Is(err, fusebox.ErrTimeout):
		return &guardError{err, codes.DeadlineExceeded, "timeout"}
	}
	return nil
}

// acquireStatus turns an error of Acquire into a status.
func acquireStatus(err error) error {
	if own := asGuardError(err); own != nil {
		return own
	}
	if s := status.FromContextError(err); s.Code() != codes.Unknown {
		return s.Err()
	}
	return status.Error(codes.Unavailable, err.Error()) // a drill's failure
}

// setStatus gives a permit the HTTP status that stands for a call's code, for charge_on.
func setStatus(permit fusebox.Permit, err error) {
	permit.SetStatus(httpguard.RPCCode(status.Code(err)).Status())
}

// settle gives a permit the costs in a response's metadata.
func settle(permit fusebox.Permit, sources []string, header, trailer metadata.MD) {
	httpwatch.SettleFromHeader(permit, sources, func(name string) []string {
		return slices.Concat(header.Get(name), trailer.Get(name))
	})
}
