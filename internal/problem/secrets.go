package problem

import "regexp"

// urlParts splits a URL in a text into its scheme, its credentials, its host and path, and its query.
var urlParts = regexp.MustCompile(`(\w+://)(?:[^\s"/]*@)?([^\s"?#]*)(?:[?#][^\s"]*)?`)

// HideURLSecrets removes the credentials and the query of each URL in a text. The errors of
// net/http's client quote the whole URL, and many APIs take their key in the query.
func HideURLSecrets(text string) string { return urlParts.ReplaceAllString(text, "$1$2") }
