package section

import (
	"net/url"
	"strconv"
	"strings"

	"github.com/fusebox/fusebox/internal/httpguard"
	"github.com/fusebox/fusebox/internal/problem"
)

// CORS lists the origins whose pages may read the responses that Fusebox makes.
type CORS struct {
	Origins []string `json:"origins"`
}

// Compile returns the origins of a section that is valid, or nil.
func (c *CORS) Compile() (origins httpguard.CORS) {
	if c == nil {
		return nil
	}
	for _, text := range c.Origins {
		origin, _ := httpguard.ParseOrigin(text)
		origins = append(origins, origin)
	}
	return origins
}

func (c *CORS) validate(at problem.Path, problems *problem.List) {
	if c == nil {
		return
	}
	if len(c.Origins) == 0 {
		problems.Addf(at, "it needs origins, a list such as [https://shop.example]")
	}
	for i, text := range c.Origins {
		if _, err := httpguard.ParseOrigin(text); err != nil {
			problems.Addf(at.To("origins", strconv.Itoa(i)), "%v", err)
		}
	}
}

// JWT says which bearer tokens give the labels jwt.CLAIM. An empty Issuer or Audience accepts any.
type JWT struct {
	// JWKS is the path or the URL of the issuer's key set.
	JWKS     string `json:"jwks"`
	Issuer   string `json:"issuer,omitempty"`
	Audience string `json:"audience,omitempty"`
}

// IsURL reports whether the key set is on a server, and not in a file.
func (j *JWT) IsURL() bool { return strings.Contains(j.JWKS, "://") }

// Source names the key set, without what in a URL may be secret.
func (j *JWT) Source() string {
	u, err := url.Parse(j.JWKS)
	if err != nil || !j.IsURL() {
		return j.JWKS
	}
	return u.Scheme + "://" + u.Host + u.EscapedPath()
}

func (j *JWT) validate(at problem.Path, problems *problem.List) {
	switch {
	case j == nil:
	case j.JWKS == "":
		problems.Addf(at, "it needs jwks, the file or the URL of the issuer's key set")
	case j.IsURL():
		u, err := url.Parse(j.JWKS)
		if err != nil || u.Host == "" || u.Scheme != "https" && u.Scheme != "http" {
			problems.Addf(at.To("jwks"), "write a file's path, or a URL such as https://id.example/.well-known/jwks.json")
		}
	}
}
