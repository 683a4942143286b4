package httpguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/tidwall/gjson"
	"golang.org/x/text/unicode/norm"

	"github.com/fusebox/fusebox/internal/label"
)

const (
	// MaxLabelledBody is the size of the largest body that can give labels.
	MaxLabelledBody = 64 << 10
	// maxIndexes bounds the work on a form's name such as a[b][c]. No app takes anything deeper for a plain value.
	maxIndexes = 8
)

// pairedBrackets matches names such as a and a[b][]. Frameworks read any other in their own ways:
// to Express, [user]x is user.
var pairedBrackets = regexp.MustCompile(`^[^\[\]]*(\[[^\[\]]*\])*$`)

// IsBodyLabel reports whether a label is a field of the request's body.
func IsBodyLabel(name string) bool { return strings.HasPrefix(name, label.BodyPrefix) }

// A Body gives the labels body.PATH.
//
// Servers parse bodies in different ways. Wherever an app could read another value than Fusebox does,
// and so let a client dodge its count, the request is a problem.
type Body struct {
	text    string
	isForm  bool
	isUTF8  bool
	query   string
	problem *Problem // with the body as a whole
}

// ReadBody reads the body of r from its upload, which may be nil. The upload still gives all of it afterwards.
func ReadBody(r *http.Request, upload *Upload) *Body {
	b := &Body{query: r.URL.RawQuery}
	if upload != nil {
		b.problem = b.read(r, upload)
	}
	return b
}

func (b *Body) read(r *http.Request, upload *Upload) *Problem {
	tooLarge := problemf(http.StatusRequestEntityTooLarge, "The request's body is over 64 KiB.")
	if r.ContentLength > MaxLabelledBody {
		return tooLarge
	}
	// A stream of another type must not be waited for. But a body of no type may turn out to be empty.
	wrongType := b.readType(r.Header)
	if wrongType != nil && r.Header["Content-Type"] != nil {
		return wrongType
	}
	data, err := upload.ReadAhead(MaxLabelledBody + 1)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return problemf(http.StatusRequestTimeout, "The request's body came too slowly.")
	case err != nil:
		return problemf(http.StatusBadRequest, "The request's body broke off.")
	case len(data) > MaxLabelledBody:
		return tooLarge
	case len(data) == 0:
		return nil
	case wrongType != nil:
		return wrongType
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	b.text = string(data)
	if b.isForm {
		return checkForm(b.text)
	} else if !json.Valid(data) {
		return problemf(http.StatusBadRequest, "The request's body is not valid JSON.")
	}
	return nil
}

func (b *Body) readType(h http.Header) *Problem {
	isEncoded := func(coding string) bool { return coding != "" && !strings.EqualFold(coding, "identity") }
	if slices.ContainsFunc(h["Content-Encoding"], isEncoded) {
		return problemf(http.StatusUnsupportedMediaType, "The request's body must not be compressed.")
	}
	mediaType, params, err := mime.ParseMediaType(strings.Join(h["Content-Type"], ","))
	b.isForm = mediaType == "application/x-www-form-urlencoded"
	isJSON := mediaType == "application/json" ||
		strings.HasPrefix(mediaType, "application/") && strings.HasSuffix(mediaType, "+json")
	if err != nil || !b.isForm && !isJSON {
		return problemf(http.StatusUnsupportedMediaType,
			"The request's Content-Type must be application/json or application/x-www-form-urlencoded.")
	}
	charset := strings.ToLower(params["charset"])
	b.isUTF8 = charset == "" || charset == "utf-8" || charset == "utf8"
	if !b.isUTF8 && charset != "us-ascii" && charset != "iso-8859-1" { // those two will do for a value in ASCII
		return problemf(http.StatusUnsupportedMediaType, "The request's body must be in UTF-8.")
	}
	return nil
}

func checkForm(text string) *Problem {
	// Many apps decode JSON whatever its type, some even from UTF-16, which has zero bytes.
	start := strings.TrimSpace(text)
	if strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[") || strings.Contains(text, "\x00") {
		return problemf(http.StatusUnsupportedMediaType, "The request's body is not a form. Send JSON as application/json.")
	}
	if _, err := url.ParseQuery(text); err != nil {
		return problemf(http.StatusBadRequest, "The request's form has a semicolon or a %% that is not escaped.")
	}
	return nil
}

// Label returns the value of a label such as body.user, or "" if the body lacks that field.
func (b *Body) Label(name string) (string, *Problem) {
	if b.problem != nil {
		return "", b.problem
	}
	path := label.Fold(strings.TrimPrefix(name, label.BodyPrefix))
	var found mentions
	if b.isForm {
		found.inForm(b.text, path)
	} else {
		found.inJSON(gjson.Parse(b.text), path)
	}
	value := found.value
	if found.count > 0 {
		found.inForm(b.query, path) // many frameworks merge the query into the body's fields
	}
	isWide := func(r rune) bool { return r >= utf8.RuneSelf }
	switch {
	case found.count > 1:
		return "", problemf(http.StatusBadRequest, "The request names the field %s more than once.", path)
	case found.unclear:
		return "", problemf(http.StatusBadRequest, "A field's name has brackets in another form than a[b][c].")
	case found.compound:
		return "", problemf(http.StatusBadRequest, "The field %s must be one value, not a list or an object.", path)
	case !b.isUTF8 && strings.ContainsFunc(value, isWide):
		return "", problemf(http.StatusUnsupportedMediaType, "The request's body must be in UTF-8.")
	case !utf8.ValidString(value) || strings.Contains(value, "\x00"):
		return "", problemf(http.StatusBadRequest, "The field %s is not text in UTF-8.", path)
	}
	// Apps trim control characters too, and some take look-alike letters for plain ones.
	value = strings.TrimFunc(norm.NFKC.String(value), func(r rune) bool {
		return unicode.IsSpace(r) || unicode.IsControl(r) || r == '\uFEFF'
	})
	return strings.Clone(label.Fold(value)), nil // a key that is kept must not keep the whole body
}

// mentions are the places in a request that some app would take for one field.
type mentions struct {
	count    int
	value    string
	compound bool // one is a list or an object, or is in a list
	unclear  bool // a name could stand for any field
}

func (m *mentions) inJSON(parent gjson.Result, path string) {
	if !parent.IsObject() {
		m.compound = m.compound || parent.IsArray()
		return
	}
	parent.ForEach(func(key, value gjson.Result) bool {
		name := label.Fold(key.Str)
		if name == path {
			m.count++
			m.value = scalar(value)
			m.compound = m.compound || value.Type == gjson.JSON
		} else if rest, within := strings.CutPrefix(path, name+"."); within {
			m.inJSON(value, rest)
		}
		return true
	})
}

// scalar spells a number in one way, since 7, 7.0 and 0.7e1 are the same to an app.
func scalar(value gjson.Result) string {
	if value.Type != gjson.Number {
		return value.String()
	} else if strings.ContainsAny(value.Raw, ".eE") {
		return strconv.FormatFloat(value.Num, 'f', -1, 64)
	}
	return value.Raw // it may be too long for a float
}

func (m *mentions) inForm(form, path string) {
	want := formName(path)
	for pair := range strings.FieldsFuncSeq(form, func(r rune) bool { return r == '&' || r == ';' }) {
		name, value, _ := strings.Cut(pair, "=")
		if plain, err := url.QueryUnescape(name); err == nil {
			name = plain
		}
		if strings.ContainsAny(name, "[]") && !pairedBrackets.MatchString(name) {
			m.unclear = true
		}
		// Each round drops an index, since user[] and user[0] are parts of user.
		for indexes := 0; indexes <= maxIndexes; indexes++ {
			if formName(name) == want {
				m.count++
				m.value, _ = url.QueryUnescape(value) // checkForm has seen to a body's
				m.compound = m.compound || indexes > 0
				break
			}
			cut := strings.LastIndexByte(name, '[')
			if cut < 0 {
				break
			}
			name = name[:cut]
		}
	}
}

// formName gives one spelling to the names that frameworks take for the same. In Rails and Express user[name]
// is the name within user, and PHP reads user.name and "user name" as user_name, up to any zero byte.
func formName(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	return strings.Map(func(r rune) rune {
		switch r {
		case '.', ' ', '[':
			return '_'
		case ']':
			return -1
		}
		return r
	}, strings.TrimLeft(label.Fold(name), "[] "))
}

func problemf(status int, format string, args ...any) *Problem {
	return &Problem{Status: status, Detail: fmt.Sprintf(format, args...)}
}
