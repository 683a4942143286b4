package problem

import (
	"regexp"
	"strings"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

// urlParts splits a URL in a text into its scheme, its credentials, its host and path, and its query.
var urlParts = regexp.MustCompile(`(\w+://)(?:[^\s"/]*@)?([^\s"?#]*)(?:[?#][^\s"]*)?`)

// HideURLSecrets removes the credentials and the query of each URL in a text, and puts fingerprints for the tokens
// in its path. The errors of net/http's client quote the whole URL, and many APIs take their key in it.
func HideURLSecrets(text string) string {
	return urlParts.ReplaceAllStringFunc(text, func(url string) string {
		parts := urlParts.FindStringSubmatch(url)
		scheme, segments := parts[1], strings.Split(parts[2], "/")
		for i, segment := range segments {
			if isHost := i == 0; !isHost && fingerprint.SecretInPath(segment) {
				segments[i] = fingerprint.Of(segment).String()
			}
		}
		return scheme + strings.Join(segments, "/")
	})
}
