package explain

import (
	"regexp"
	"strings"

	"golang.org/x/text/unicode/norm"
)

const proxySupplies = "the proxy supplies ip, host, method, route, header.X, query.X, cookie.X, path.X, body.X and jwt.X"

var (
	// httpLabel matches the labels that a request can have. A query parameter may have any name.
	httpLabel = regexp.MustCompile(`^(ip|header\.[\w.-]+|cookie\.[\w.!#$%'*^~-]+|path\.[\pL_][\pL\p{Nd}_]*|query\.\PC+)$`)
	// joinedLabels matches attempts to combine labels, such as ip+user.
	joinedLabels = regexp.MustCompile(`[+,|&;]|[ /:]((header|query|cookie|path)\.|ip$)`)
	// mistypedLabel matches slips such as headers.X, heder.X, header:X, $ip and X-API-Key, and invisible characters.
	mistypedLabel = regexp.MustCompile(`^[$:{<]*((req|request|http)\.)?(ip|(h[ade]{2,4}r|q[uer]{2,3}(y|ie)|co+kie|path|param)s?)($|[^\w-])|^(x-|header[-_])|\p{Cf}`)
)

// labelMistake says why a label is probably not what was meant, or returns "".
func labelMistake(by string) string {
	switch plain := strings.ToLower(norm.NFKC.String(by)); { // NFKC turns full-width characters into plain ones
	case joinedLabels.MatchString(plain):
		return "is read as one label, not as several"
	case httpLabel.MatchString(by):
	case httpLabel.MatchString(plain):
		return "has full-width or other look-alike characters"
	case mistypedLabel.MatchString(plain):
		return "is not a label that HTTP supplies (ip, header.X, query.X, cookie.X or path.X)"
	}
	return ""
}
