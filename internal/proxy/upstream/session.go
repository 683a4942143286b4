package upstream

import (
	"net/http"
	"slices"
	"strings"
	"sync"
)

// AuthenticatesConn reports whether a request signs in with a scheme that
// authenticates its connection, and so every later request on that.
func AuthenticatesConn(h http.Header) bool {
	return slices.ContainsFunc(h["Authorization"], func(value string) bool {
		scheme := strings.TrimSpace(value)
		if end := strings.IndexAny(scheme, " \t"); end >= 0 {
			scheme = scheme[:end]
		}
		is := func(name string) bool { return strings.EqualFold(scheme, name) }
		return is("NTLM") || is("Negotiate") || is("Kerberos")
	})
}

// A Session holds the upstream connections that serve one client connection alone.
// They go to one replica of each upstream. The zero Session is ready for use.
type Session struct {
	mu       sync.Mutex
	replicas map[string]*replica // by upstream
	closed   bool
}

// Address returns the address of the replica that the session uses for an upstream, or "" if it has none yet.
func (s *Session) Address(upstream string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.replicas[upstream]; own != nil {
		return own.address
	}
	return ""
}

// replica returns the session's own copy of the replica picked for an upstream, and gives up its copy of any other.
func (s *Session) replica(upstream string, picked *replica) *replica {
	s.mu.Lock()
	defer s.mu.Unlock()
	if own := s.replicas[upstream]; own != nil {
		if picked.transport == own.shared && picked.prefix == own.prefix {
			return own
		}
		own.close()
	}
	own := *picked
	own.shared = picked.transport
	own.transport = picked.private()
	if s.closed {
		own.close() // a request that is under way can still be sent
		return &own
	}
	if s.replicas == nil {
		s.replicas = map[string]*replica{}
	}
	s.replicas[upstream] = &own
	return &own
}

// Close closes the session's connections, once the client's has ended.
func (s *Session) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, own := range s.replicas {
		own.close()
	}
	s.replicas = nil
	s.closed = true
}
