package label

import (
	"cmp"
	"strings"
)

// AsLabelled spells a value that a person gave as the HTTP adapters would: a
// host in lower case and without a trailing dot, and any other as [Normal] does.
func AsLabelled(label, value string) string {
	if label != "host" {
		return Normal(label, value)
	}
	host := strings.Replace(strings.ToLower(value), ".:", ":", 1)
	return cmp.Or(strings.TrimSuffix(host, "."), value)
}
