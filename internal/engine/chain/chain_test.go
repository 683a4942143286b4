package chain

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

type header map[string][]string

func (h header) get(name string) []string { return h[name] }

func (h header) set(name string, lines []string) {
	h[name] = lines
	if len(lines) == 0 {
		delete(h, name)
	}
}

func TestAMemberIsReadAsItWasWritten(t *testing.T) {
	now := time.UnixMilli(1_800_000_000_000)
	want := Member{Priority: 2, Began: now.Add(-time.Second), Lot: 513, Visit: 1_799_999_000_000, Retry: true}
	const text = "1.3.1799999999000.513.1799999000000.1" // other releases read it
	if got, ok := ParseMember(text, now); !ok || got != want || want.String() != text {
		t.Errorf("read %+v, %t, and wrote %s", got, ok, want)
	}
}

func TestAMalformedOrExpiredMemberIsIgnored(t *testing.T) {
	for _, text := range []string{
		"", "critical", "1.3.1800000000000.5.0", "1.3.1800000000000.5.0.0.0", "1.3.1800000000000.5..0",
		"0.3.1800000000000.5.0.0", "2.3.1800000000000.5.0.0", "1.4.1800000000000.5.0.0", "1.+3.1800000000000.5.0.0",
		"1.3.1800000000000.65536.0.0", "1.3.1800000000000.5.-1.0", "1.3.1800000000000.5.0.2",
		"1.3.1799999399999.5.0.0", "1.3.1800000600001.5.0.0", "1.3.0.5.0.0", "1.3.99999999999999999999.5.0.0",
	} {
		if m, ok := ParseMember(text, time.UnixMilli(1_800_000_000_000)); ok {
			t.Errorf("%q is read as %+v", text, m)
		}
	}
}

func TestEverySpellingOfTheMemberIsRemovedAndOneIsRead(t *testing.T) {
	padding := "pad=" + strings.Repeat("x", maxBaggage)
	for _, c := range []struct {
		lines, rest []string
		value       string
	}{
		{[]string{"fusebox=v"}, nil, "v"},
		{[]string{"a=1;p=2, fusebox = v ;q , b=%2Cfusebox%3Dx"}, []string{"a=1;p=2, b=%2Cfusebox%3Dx"}, "v"},
		{[]string{"a=1", "fusebox=v", "fuseboxes=2"}, []string{"a=1", "fuseboxes=2"}, "v"},
		{[]string{"fusebox=v,a=1", "fusebox=w"}, []string{"a=1"}, ""},
		{[]string{"fusebox=v," + padding}, []string{padding}, ""},
		{[]string{"FuseBox=v"}, nil, ""},
		{[]string{"%66usebox=v,%2566usebox=v,+fusebox=v,%20fusebox%09=v,%EF%BB%BFfusebox=v,a%=1"}, []string{"a%=1"}, ""},
		{[]string{";fusebox=v, ; ;fusebox ;=v,a%2Cfusebox=v,my.fusebox=1,a=1;fusebox=2"}, []string{"my.fusebox=1,a=1;fusebox=2"}, ""},
	} {
		h := header{"Baggage": slices.Clone(c.lines)}
		before := h["Baggage"]
		value, found := HTTP.Find(h.get)
		HTTP.Replace(h.get, h.set, "")
		if !found || value != c.value || !slices.Equal(h["Baggage"], c.rest) || !slices.Equal(before, c.lines) {
			t.Errorf("%.80q gave %q, %t, and left %.80q", c.lines, value, found, h["Baggage"])
		}
	}
}

func TestOtherTracersHeadersLoseTheMemberAndAreNotBelieved(t *testing.T) {
	h := header{
		"Correlation-Context": {"a=1, fusebox=v"}, "Jaeger-Baggage": {"fusebox=v"},
		"Uberctx-Fusebox": {"v"}, "Ot-Baggage-Fusebox": {"v"}, "Grpc-Metadata-Baggage": {"fusebox=v"},
	}
	value, found := HTTP.Find(h.get)
	HTTP.Replace(h.get, h.set, "")
	if value != "" || !found || !maps.EqualFunc(h, header{"Correlation-Context": {"a=1"}}, slices.Equal) {
		t.Errorf("found %q, %t, and left %q", value, found, h)
	}
}

func FuzzTheMemberThatIsWrittenIsTheOneThatIsRead(f *testing.F) {
	f.Add("a=1,fusebox=x", "b=2")
	f.Add(strings.Repeat("a=1,", maxBaggage/4-1), "")
	f.Add("a="+strings.Repeat("x", 2*maxBaggage), "%66usebox=x")
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, want := range []string{"v", ""} {
			h := header{"Baggage": {first, second}}
			HTTP.Replace(h.get, h.set, want)
			if got, found := HTTP.Find(h.get); got != want || found != (want != "") {
				t.Errorf("wrote %q and read %q, %t", want, got, found)
			}
		}
	})
}

func TestLookingThroughBaggageAllocatesNothing(t *testing.T) {
	h := header{"Baggage": {"user=7,region=eu"}}
	if n := testing.AllocsPerRun(10, func() { HTTP.Find(h.get) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func TestARequestThatLastsLongRanksAsNew(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Request
		r.Begin(t.Context(), nil)
		var ages []time.Duration
		for range 2 {
			time.Sleep(longestRequest)
			rank, _ := r.Queue()
			ages = append(ages, rank.Age, time.Since(MemberFor(&r, 0).Began))
		}
		if got := fmt.Sprint(ages); got != "[1m0s 1m0s 0s 0s]" {
			t.Errorf("its ages here and in baggage are %s", got)
		}
	})
}
