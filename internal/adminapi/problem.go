package adminapi

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/fusebox/fusebox"
)

// A Code tells a program which [Problem] it has.
type Code string

// The codes, each with its HTTP status.
const (
	BadInput         Code = "bad-input"     // 400
	UnknownName      Code = "unknown-name"  // 400: no such guard, limit or switch, or nothing to undo
	TokenNeeded      Code = "token-needed"  // 401: the token is missing or wrong
	ReadOnly         Code = "read-only"     // 403
	WrongRole        Code = "wrong-role"    // 403
	CrossSite        Code = "cross-site"    // 403
	UnknownHost      Code = "unknown-host"  // 403
	LocalOnly        Code = "local-only"    // 403
	UnknownRoute     Code = "unknown-route" // 404
	WrongMethod      Code = "wrong-method"  // 405
	Conflict         Code = "conflict"      // 409: the override in force is not the one that was meant
	TooLarge         Code = "too-large"     // 413
	Internal         Code = "internal"      // 500
	StoreUnavailable Code = "store-away"    // 503: a change can be sent again with Local set
)

func (c Code) status() int {
	switch c {
	case TokenNeeded:
		return http.StatusUnauthorized
	case ReadOnly, WrongRole, CrossSite, UnknownHost, LocalOnly:
		return http.StatusForbidden
	case UnknownRoute:
		return http.StatusNotFound
	case WrongMethod:
		return http.StatusMethodNotAllowed
	case Conflict:
		return http.StatusConflict
	case TooLarge:
		return http.StatusRequestEntityTooLarge
	case Internal:
		return http.StatusInternalServerError
	case StoreUnavailable:
		return http.StatusServiceUnavailable
	default:
		return http.StatusBadRequest
	}
}

// A Problem is the body of every error, as application/problem+json (RFC 9457).
type Problem struct {
	Title  string `json:"title"`
	Status int    `json:"status"`
	Code   Code   `json:"code"`
	// Detail says what is wrong and what to do, with one line for each fault.
	Detail string `json:"detail"`
	// Unconfirmed is set, with [StoreUnavailable], if the change may have been made all the same.
	Unconfirmed bool `json:"unconfirmed,omitempty"`
	// Override is the one in force, for a [Conflict].
	Override *fusebox.Override `json:"override,omitempty"`
}

// Problemf returns a Problem with the code's status.
func Problemf(code Code, format string, args ...any) *Problem {
	status := code.status()
	return &Problem{Title: http.StatusText(status), Status: status, Code: code, Detail: fmt.Sprintf(format, args...)}
}

func (p *Problem) Error() string { return p.Detail }

// Send writes the problem as the response.
func (p *Problem) Send(w http.ResponseWriter) {
	if p.Code == TokenNeeded {
		w.Header().Set("WWW-Authenticate", `Bearer realm="fusebox"`)
	}
	w.Header().Set("Content-Type", "application/problem+json")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(p) // fails only if the client has gone
}
