package redisstore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"

	"github.com/redis/rueidis"
)

var (
	errConnecting = errors.New("redis: not connected yet")
	errClosed     = errors.New("redis: the store is closed")
	errQueueFull  = errors.New("redis: too many calls are waiting for an answer")
	errLate       = errors.New("redis: the call came too late by the server's clock")
	errTimeout    = errors.New("no answer in time")
)

// A storeError is a failure of Redis, with no password in it. It wraps nothing, so that a
// slow Redis is never mistaken for the caller's own deadline.
type storeError struct {
	text string
	// isErrorReply is set if a working primary replied with an error. That is
	// not an outage, and reconnecting would not help.
	isErrorReply bool
	// refused is set for any error reply, or a failure to connect, which show that the command made no change.
	refused bool
}

func (e *storeError) Error() string { return e.text }

func isErrorReply(err error) bool {
	f, ok := errors.AsType[*storeError](err)
	return ok && f.isErrorReply
}

func isRefusal(err error) bool {
	f, ok := errors.AsType[*storeError](err)
	return ok && f.refused
}

// describeError names the cause of err.
func (c *config) describeError(err error) error {
	if err == nil {
		return nil
	}
	cause, usable := err.Error(), false
	_, refused := errors.AsType[*rueidis.RedisError](err)
	if refused {
		cause, usable = describeReply(c.redact(cause))
	} else if errors.Is(err, errTimeout) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, os.ErrDeadlineExceeded) {
		cause = fmt.Sprintf("no answer within %v", c.timeout)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		refused = true
	}
	return &storeError{fmt.Sprintf("redis at %s: %s", c.client.InitAddress[0], cause), usable, refused}
}

// wrongTypeError is the error for a key that holds something other than a counter.
func (c *config) wrongTypeError(key string) error {
	return &storeError{fmt.Sprintf("redis at %s: %s (WRONGTYPE at %q)", c.client.InitAddress[0], wrongType, key), true, true}
}

const wrongType = "a key has the wrong type; delete it, or use another namespace"

// redact takes the passwords out of a reply: Redis quotes a command that it does not know.
func (c *config) redact(reply string) string {
	reply, _, _ = strings.Cut(reply, ", with args beginning")
	reply, _, _ = strings.Cut(reply, " script: ")
	for _, password := range []string{c.client.Password, c.client.Sentinel.Password} {
		if password != "" {
			reply = strings.ReplaceAll(reply, "'"+password+"'", "'xxxxx'")
		}
	}
	return reply
}

func describeReply(reply string) (cause string, usable bool) {
	// Before version 7, Redis puts its own words in front of a script's error.
	for _, known := range []struct {
		substring, cause string
		usable           bool
	}{
		{"WRONGPASS", "wrong password or user; check the URL", false},
		{"NOAUTH", "it wants a password; put one in the URL", false},
		{"WRONGTYPE", wrongType, true},
		{"OOM ", "it is full; free some memory or raise maxmemory", true},
		{"NOPERM", "the ACL user lacks a permission", true},
		{"user executing the script", "the ACL user lacks a permission", true},
		{"ACL failure", "the ACL user lacks a permission", true},
		{"TRYAGAIN", "a slot is being moved to another node", true},
		{"Hash slot not served", "no node has the key's slot", true},
		{"READONLY", "it is a replica, not the primary", false},
	} {
		if strings.Contains(reply, known.substring) {
			return fmt.Sprintf("%s (%s)", known.cause, reply), known.usable
		}
	}
	return reply, false
}
