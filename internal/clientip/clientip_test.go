package clientip

import (
	"net/netip"
	"strings"
	"testing"
)

func trusting(tb testing.TB, ranges ...string) (t Trusted) {
	tb.Helper()
	for _, text := range ranges {
		prefix, err := ParseRange(text)
		if err != nil {
			tb.Fatal(err)
		}
		t = append(t, prefix)
	}
	return t
}

func TestOnlyTrustedProxiesNameTheClient(t *testing.T) {
	trusted := trusting(t, "10.0.0.0/8", " ::1 ", "::ffff:172.16.0.0/108")
	for name, c := range map[string]struct {
		peer  string
		lines []string
		want  string
	}{
		"direct":                     {"192.0.2.1:5", nil, "192.0.2.1"},
		"direct, with a claim":       {"192.0.2.1:5", []string{"198.51.100.1"}, "192.0.2.1"},
		"direct, claiming a proxy":   {"192.0.2.1:5", []string{"198.51.100.1, 10.0.0.1"}, "192.0.2.1"},
		"through a proxy":            {"10.0.0.1:5", []string{"192.0.2.1"}, "192.0.2.1"},
		"a claim before the proxy's": {"10.0.0.1:5", []string{"198.51.100.1, 192.0.2.1"}, "192.0.2.1"},
		"over two lines":             {"10.0.0.1:5", []string{"198.51.100.1", "192.0.2.1,10.0.0.2"}, "192.0.2.1"},
		"empty entries":              {"[::1]:5", []string{"192.0.2.1, ,", ""}, "192.0.2.1"},
		"only proxies":               {"10.0.0.1:5", []string{"10.0.0.3, 10.0.0.2"}, "10.0.0.3"},
		"nonsense stops the search":  {"10.0.0.1:5", []string{"198.51.100.1, unknown, 10.0.0.2"}, "10.0.0.2"},
		"a mapped range":             {"172.16.0.9:5", []string{"192.0.2.1"}, "192.0.2.1"},
		"a peer with no address":     {"@", []string{"192.0.2.1"}, ""},
	} {
		if got := trusted.Client(c.peer, c.lines); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestEverySpellingOfAnAddressIsOne(t *testing.T) {
	for want, spellings := range map[string][]string{
		"192.0.2.1":   {"192.0.2.1:80", " 192.0.2.1\t", `"192.0.2.1"`, "::ffff:192.0.2.1", "[::FFFF:c000:201]:443"},
		"2001:db8::1": {"2001:DB8:0:0:0:0:0:1", "[2001:db8::0001]", "[2001:db8::1%eth0]:80"},
	} {
		for _, text := range spellings {
			if got, ok := Parse(text); !ok || got.String() != want {
				t.Errorf("%q is %v, want %s", text, got, want)
			}
		}
	}
}

func TestABadRangeSaysWhatToWrite(t *testing.T) {
	for _, text := range []string{"", "lb.example", "10.0.0.0/33", "10.0.0"} {
		if _, err := ParseRange(text); err == nil || !strings.Contains(err.Error(), "10.0.0.0/8") {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func FuzzAClientCannotChooseItsAddress(f *testing.F) {
	for _, claim := range []string{"", "198.51.100.1", "10.0.0.2, 10.0.0.3", "[::1", `",",`, "1.2.3.4:5:6", "::ffff:10.0.0.1%x"} {
		f.Add(claim, []byte{192, 0, 2, 1})
	}
	trusted := trusting(f, "10.0.0.0/8")
	f.Fuzz(func(t *testing.T, claim string, raw []byte) {
		if addr, ok := Parse(claim); ok {
			if again, _ := Parse(addr.String()); again != addr {
				t.Errorf("%q is %v, and that is %v", claim, addr, again)
			}
		}
		client, ok := netip.AddrFromSlice(raw)
		if !ok || trusted.Contains(client.Unmap()) {
			return
		}
		for _, got := range []string{
			trusted.Client(netip.AddrPortFrom(client, 5).String(), []string{claim}),
			trusted.Client("10.0.0.1:5", []string{claim + ", " + client.String()}),
			trusted.Client("10.0.0.1:5", []string{claim, client.String(), "10.0.0.2"}),
		} {
			if got != client.Unmap().String() {
				t.Errorf("claiming %q, %v became %q", claim, client, got)
			}
		}
	})
}
