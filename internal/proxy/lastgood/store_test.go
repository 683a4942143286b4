package lastgood

import (
	"net/http"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"
)

func begin(s *Store, path string) *Request {
	return s.Begin(Identity{URL: path, Parts: []string{path}})
}

func observe(s *Store, path string, header http.Header) *Recording {
	r := begin(s, path)
	defer r.End()
	return s.Observe(r, &http.Response{StatusCode: http.StatusOK, Header: header}, header, time.Hour)
}

func TestAResponseIsServedWithItsAgeUntilItIsTooOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := New()
		defer s.Close()
		observe(s, "/", http.Header{"Age": {"5"}}).End(true)
		time.Sleep(time.Minute)
		if header, _, _ := s.Get(begin(s, "/"), time.Minute); header.Get("Age") != "65" {
			t.Errorf("got %v", header)
		}
		time.Sleep(time.Second)
		if _, _, ok := s.Get(begin(s, "/"), time.Minute); ok {
			t.Error("it is served past its age")
		}
	})
}

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAFloodOfURLsStaysWithinTheSize(t *testing.T) {
	for size, count := range map[int]int{10: 100_000, 100_000: 2000} {
		before, s, body := heap(), New(), make([]byte, size)
		for i := range count {
			recording := observe(s, strconv.Itoa(i), http.Header{"Content-Type": {"text/plain"}})
			recording.Add(body)
			recording.End(true)
		}
		if used := heap() - before; used > MaxSize || used < MaxSize/4 {
			t.Errorf("bodies of %d bytes take %d MiB", size, used>>20)
		}
		s.Close()
	}
}

func TestBodiesThatAreStillArrivingAreBoundedToo(t *testing.T) {
	s := New()
	defer s.Close()
	var all []*Recording
	for i := range 2 * maxRecording / MaxBody {
		all = append(all, observe(s, strconv.Itoa(i), http.Header{}))
		all[i].Add(make([]byte, MaxBody))
	}
	kept := 0
	for i, recording := range all {
		recording.End(true)
		if _, _, ok := s.Get(begin(s, strconv.Itoa(i)), time.Hour); ok {
			kept++
		}
	}
	if kept != maxRecording/MaxBody || s.recording.Load() != 0 {
		t.Errorf("%d kept, and %d bytes still counted", kept, s.recording.Load())
	}
}

func TestABodyThatEndsWithItsConnectionIsNotKept(t *testing.T) {
	s := New()
	defer s.Close()
	if s.Observe(begin(s, "/"), &http.Response{StatusCode: http.StatusOK, ProtoMajor: 1, ContentLength: -1}, nil, time.Hour) != nil {
		t.Error("it is recorded")
	}
}

func TestAResponseIsServedOnlyForAsLongAsItsDirectivesAllow(t *testing.T) {
	for _, c := range []struct {
		control, age, expires string
		seconds               int
	}{
		{control: "max-age=10", seconds: 100},
		{control: "no-cache, max-age=10"},
		{control: "must-revalidate"},
		{control: "stale-if-error=0"},
		{control: "Max-Age=10, Must-Revalidate", seconds: 10},
		{control: `max-age="10", proxy-revalidate`, age: "4", seconds: 6},
		{control: "max-age=50, s-maxage=10, stale-if-error=50", seconds: 10},
		{control: "max-age=10, stale-if-error=20", seconds: 30},
		{control: "must-revalidate", expires: "Sat, 01 Jan 2000 00:00:20 GMT", seconds: 20},
		{control: "must-revalidate", expires: "0"},
		{control: "max-age=99999999999999999999, stale-if-error=99999999999", seconds: 100},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New()
			defer s.Close()
			observe(s, "/", http.Header{}).End(true) // an older response must not take its place
			observe(s, "/", http.Header{"Cache-Control": {c.control}, "Age": {c.age}, "Expires": {c.expires}}).End(true)
			served := 0
			for range 100 {
				if _, _, ok := s.Get(begin(s, "/"), time.Hour); ok {
					served++
				}
				time.Sleep(time.Second)
			}
			if served != c.seconds {
				t.Errorf("%+v was served for %d s", c, served)
			}
		})
	}
}

func TestA304RenewsTheResponseThatItIsAbout(t *testing.T) {
	for _, c := range []struct {
		request, response http.Header
		renewed           bool
	}{
		{response: http.Header{"Etag": {`W/"a"`}}, renewed: true},
		{request: http.Header{"If-None-Match": {`"a"`}}, renewed: true},
		{response: http.Header{"Last-Modified": {"then"}}, renewed: true},
		{response: http.Header{"Etag": {`"b"`}, "Last-Modified": {"then"}}},
		{request: http.Header{"If-None-Match": {`"b"`}}},
		{response: http.Header{"Etag": {`"a"`}, "Set-Cookie": {"a=1"}}},
		{response: http.Header{"Etag": {`"a"`}, "Cache-Control": {"private"}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := New()
			defer s.Close()
			recording := observe(s, "/", http.Header{"Etag": {`"a"`}, "Last-Modified": {"then"}, "Age": {"5"}})
			recording.Add([]byte("page"))
			recording.End(true)
			time.Sleep(50 * time.Minute)
			r := s.Begin(Identity{URL: "/", Parts: []string{"/"}, Header: c.request})
			s.Observe(r, &http.Response{StatusCode: http.StatusNotModified, Header: c.response}, c.response, time.Hour)
			time.Sleep(50 * time.Minute)
			header, body, ok := s.Get(r, time.Hour)
			if ok != c.renewed || ok && (string(body) != "page" || header.Get("Age") != "3000") {
				t.Errorf("%+v: got %v %q", c, header, body)
			}
		})
	}
}

func TestAResponseUnderWayIsDiscardedWhenItsURLIsInvalidated(t *testing.T) {
	s := New()
	defer s.Close()
	r := begin(s, "/")
	s.Invalidate("/")
	s.Observe(r, &http.Response{StatusCode: http.StatusOK}, http.Header{}, time.Hour).End(true)
	if _, _, ok := s.Get(r, time.Hour); ok {
		t.Error("it is served")
	}
}
