package httpguard

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
)

func TestABodyCannotHideItsField(t *testing.T) {
	const json, form = "application/json", "application/x-www-form-urlencoded"
	padded := func(size int) string { return "user=ann&x=" + strings.Repeat("x", size-len("user=ann&x=")) }
	for _, c := range []struct{ contentType, body, want, path, query, encoding string }{
		{contentType: json, body: `{"password": "user", "other": {"user": "bob"}, "user": "ann"}`, want: "ann"},
		{contentType: json, body: "\uFEFF" + `{"\u0055ſer": " \u0041nn\t\u0000x"}`, want: "400"},
		{contentType: json, body: "\uFEFF" + `{"\u0055ſer": " \u0041ｎn\t"}`, want: "ann"},
		{contentType: "Application/Vnd.API+JSON; charset=UTF-8", body: `{"user": "ann"}`, want: "ann"},
		{contentType: json, body: `{"user": 0.7e1}`, want: "7"},
		{contentType: json, body: `{"user": 9007199254740993}`, want: "9007199254740993"},
		{contentType: json, body: `{"user": null}`},
		{contentType: json, body: `{}`},
		{contentType: json},
		{},
		{contentType: json, body: `{"User": {"Name": "ann"}}`, path: "user.NAME", want: "ann"},
		{contentType: json, body: `{"user": {"name": "x"}, "user": {"name": "ann"}}`, path: "user.name", want: "400"},
		{contentType: json, body: `{"user": "x", "user": "ann"}`, want: "400"},
		{contentType: json, body: `{"user": "x", "U\u0053ER": "ann"}`, want: "400"},
		{contentType: json, body: `{"user": ["ann"]}`, want: "400"},
		{contentType: json, body: `[{"user": "ann"}]`, want: "400"},
		{contentType: json, body: `{"user": "ann"} {"user": "x"}`, want: "400"},
		{contentType: json, body: `{"user": "ann",}`, want: "400"},
		{contentType: json, body: "{\"user\": \"ann\xff\"}", want: "400"},
		{contentType: json, body: `{"user": "x"}`, query: "user=ann", want: "400"},
		{contentType: json, body: `{"user": "ann"}`, query: "next=user&%", want: "ann"},
		{contentType: json, body: `{"user": "ann"}`, encoding: "gzip", want: "415"},
		{contentType: json, body: `{"user": "ann"}`, encoding: "identity", want: "ann"},
		{contentType: json + "; charset=utf-7", body: `{"user": "+AGE-nn"}`, want: "415"},
		{contentType: json + "\n" + form, body: `{"user": "ann"}`, want: "415"},
		{contentType: "text/plain", body: `{"user": "ann"}`, want: "415"},
		{contentType: "multipart/form-data; boundary=b", body: "--b--", want: "415"},
		{body: `{"user": "ann"}`, want: "415"},
		{contentType: form, body: "user_id=1&%55ser=+%41nn&username=bob", want: "ann"},
		{contentType: form, body: "user%5Bname%5D=ann&user[password]=x", path: "user.name", want: "ann"},
		{contentType: form, body: "user_name=x&user.name=ann", path: "user_name", want: "400"},
		{contentType: form, body: "user=x&USER=ann", want: "400"},
		{contentType: form, body: "user=x&+user=ann", want: "400"},
		{contentType: form, body: "user=x&[user]=ann", want: "400"},
		{contentType: form, body: "user=x&user%00y=ann", want: "400"},
		{contentType: form, body: "USER=x&[user]y=ann", want: "400"},
		{contentType: form, body: "user.name=x&user%5Bname%5Dy=ann", path: "user.name", want: "400"},
		{contentType: form, body: "user_name=x&user[[name]=ann", path: "user.name", want: "400"},
		{contentType: form, body: "a=b&[user]y=ann", want: "400"},
		{contentType: json, body: `{"USER": "x"}`, query: "[user]y=ann", want: "400"},
		{contentType: form, body: "user=ann&items[0][id]=1&tags[]=a&password=]x[", want: "ann"},
		{contentType: form, body: "user[]=ann", want: "400"},
		{contentType: form, body: "user=x&a=b;user=ann", want: "400"},
		{contentType: form, body: "user=x", query: "a=b&user=ann", want: "400"},
		{contentType: form, body: ` {"user": "ann", "x": "&user=x&"}`, want: "415"},
		{contentType: form + "; charset=ISO-8859-1", body: "user=ann", want: "ann"},
		{contentType: form + "; charset=ISO-8859-1", body: "user=%E4nn", want: "415"},
		{contentType: form, body: padded(MaxLabelledBody), want: "ann"},
		{contentType: form, body: padded(MaxLabelledBody + 1), want: "413"},
	} {
		for _, length := range []int64{int64(len(c.body)), -1} {
			r := httptest.NewRequest(http.MethodPost, "/?"+c.query, strings.NewReader(c.body))
			r.ContentLength = length
			r.Header.Set("Content-Encoding", c.encoding)
			if c.contentType != "" {
				r.Header["Content-Type"] = strings.Split(c.contentType, "\n")
			}
			upload := NewUpload(httptest.NewRecorder(), r, 0)
			got, problem := ReadBody(r, upload).Label("body." + cmp.Or(c.path, "user"))
			if problem != nil {
				got = strconv.Itoa(problem.Status)
			}
			if got != c.want {
				t.Errorf("%s %.80s: got %q, want %q", c.contentType, c.body, got, c.want)
			}
			if rest, err := io.ReadAll(upload); string(rest) != c.body || err != nil {
				t.Errorf("%.80s: the app reads %.80q, %v", c.body, rest, err)
			}
		}
	}
}
