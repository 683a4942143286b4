package lastgood

import (
	"bytes"
	"maps"
	"net/http"
	"slices"
	"time"
)

// A Recording collects a response's body as it is passed on. The methods of a nil Recording do nothing.
type Recording struct {
	store    *Store
	request  *Request
	response entry
	vary     []string
	public   bool
	dropped  bool
}

// Observe takes note of an upstream's response to r, and returns a recording if it may be kept for maxAge.
// The header is the response's end-to-end one, which Observe copies. A recording must be ended.
func (s *Store) Observe(r *Request, res *http.Response, header http.Header, maxAge time.Duration) *Recording {
	switch status := res.StatusCode; {
	case status == http.StatusUnauthorized, status == http.StatusForbidden,
		status == http.StatusNotFound, status == http.StatusGone:
		s.delete(r.resource)
	case status == http.StatusNotModified, status == http.StatusOK && r.Head:
		s.renew(r, res, header, maxAge)
	case status == http.StatusOK:
		recording := s.record(r, header, maxAge)
		// A body that ends with its connection cannot be told from one that was cut off.
		unframed := res.ProtoMajor == 1 && res.ContentLength < 0 && len(res.TransferEncoding) == 0
		if !unframed && res.ContentLength <= MaxBody && len(res.Trailer) == 0 {
			return recording
		}
	}
	return nil
}

// renew stores r's response again with the headers of res, if that confirms it.
func (s *Store) renew(r *Request, res *http.Response, header http.Header, maxAge time.Duration) {
	old := s.find(r)
	if old == nil || !confirms(res, r.Header, old.header) {
		return
	}
	merged := old.header.Clone()
	delete(merged, "Age")
	delete(merged, "Date")
	for name, values := range header {
		if name != "Content-Length" && name != "Content-Encoding" { // these describe the stored bytes
			merged[name] = values
		}
	}
	recording := s.record(r, merged, maxAge)
	recording.Add(old.body)
	recording.End(true)
}

// record returns a recording of the response with this header, or nil if it may not be kept.
func (s *Store) record(r *Request, header http.Header, maxAge time.Duration) *Recording {
	control := parseDirectives(header["Cache-Control"])
	usable := forever
	if !r.Shared {
		usable = usableFor(control, header)
	}
	if control.has("Private") || control.has("No-Store") || usable <= 0 {
		s.withdraw(r)
		return nil
	}
	vary := parseDirectives(header["Vary"])
	if header["Set-Cookie"] != nil || vary.has("*") || parseDirectives(r.Header["Cache-Control"]).has("No-Store") {
		return nil
	}
	public := control.has("Public") || r.Shared && !hasCredentials(r.Header)
	if !public && !r.anonymous() {
		return nil
	}
	if header["Content-Encoding"] != nil {
		vary["Accept-Encoding"] = ""
	}
	names := slices.Sorted(maps.Keys(vary))
	if r.Shared {
		names = slices.DeleteFunc(names, namesVisitor)
	}
	return &Recording{
		store: s, request: r, vary: names, public: public,
		response: entry{maxAge: maxAge, usableFor: usable, header: header.Clone()},
	}
}

// withdraw deletes the responses that a newer one to r, which forbids its reuse, has replaced.
// What a signed-in user is sent says nothing of the page that everybody else sees.
func (s *Store) withdraw(r *Request) {
	resource := s.resourceOf(r)
	if resource == nil {
		return
	}
	s.cache.Invalidate(r.responseKey(resource, false))
	if r.anonymous() {
		s.cache.Invalidate(r.responseKey(resource, true))
	}
}

// Add appends part of the body.
func (c *Recording) Add(p []byte) {
	if c == nil || c.dropped {
		return
	}
	c.response.body = append(c.response.body, p...)
	if c.store.recording.Add(int64(len(p))) > maxRecording || len(c.response.body) > MaxBody {
		c.End(false)
	}
}

// End keeps the response if its body is complete, unless it was deleted after its request began.
// A second End does nothing.
func (c *Recording) End(complete bool) {
	if c == nil || c.dropped {
		return
	}
	s, r, response := c.store, c.request, c.response
	c.dropped = true
	c.response = entry{}
	s.recording.Add(-int64(len(response.body)))
	target := &entry{maxAge: response.maxAge}
	if !complete || !s.put(r.target, r.targetFetch, target) {
		return
	}
	resource := &entry{maxAge: response.maxAge, targetID: target.id, vary: c.vary}
	if !s.put(r.resource, r.resourceFetch, resource) {
		return
	}
	response.body = bytes.Clone(response.body)
	response.stored = time.Now()
	s.cache.Set(r.responseKey(resource, c.public), &response)
}
