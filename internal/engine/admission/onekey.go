package admission

import (
	"strings"

	"github.com/fusebox/fusebox/internal/clientip"
	"github.com/fusebox/fusebox/internal/fingerprint"
)

// IsOneKey reports whether what an operator typed names one caller of a limit with this label:
// not a range of addresses, and not the counter of calls without a key.
func IsOneKey(by, key string) bool {
	key = strings.TrimSpace(key)
	if sum, ok := fingerprint.Parse(key); ok {
		return sum != fingerprint.Of("")
	}
	if by == "ip" && strings.Contains(key, "/") {
		net, err := clientip.ParseRange(key)
		return err == nil && net.Bits() >= min(net.Addr().BitLen(), ipv6Bits)
	}
	key, _ = CleanKey(by, key)
	return strings.TrimSpace(key) != ""
}
