package accesslog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/testkit/testtool"
	"github.com/fusebox/fusebox/internal/testkit/webtest"
)

// nginxLogs sends requests to an nginx that has these log_format directives, and returns what it logged by each.
func nginxLogs(t *testing.T, directives map[string]string, requests ...*http.Request) map[string]string {
	dir := t.TempDir()
	address := testtool.FreeAddress(t)
	var logging strings.Builder
	for name, directive := range directives {
		fmt.Fprintf(&logging, "%s\naccess_log %s.log %[2]s;\n", directive, name)
	}
	webtest.Must(t, os.WriteFile(filepath.Join(dir, "nginx.conf"), fmt.Appendf(nil, `daemon off; master_process off; pid nginx.pid; events {}
		http {
			client_body_temp_path a; proxy_temp_path b; fastcgi_temp_path c; uwsgi_temp_path d; scgi_temp_path e;
			%s
			server { listen %s; return 201; }
		}`, &logging, address), 0o600))

	ctx, stop := context.WithCancel(t.Context())
	cmd := exec.CommandContext(ctx, testtool.Need(t, "nginx"), "-p", dir, "-e", "stderr", "-c", "nginx.conf")
	cmd.Stderr, cmd.Cancel = t.Output(), func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	webtest.Must(t, cmd.Start())
	defer cmd.Wait()
	defer stop()
	webtest.Eventually(t, "nginx listens", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	for _, request := range requests {
		request.URL.Host = address
		response, err := http.DefaultClient.Do(request)
		webtest.Must(t, err)
		response.Body.Close()
	}
	logs := map[string]string{}
	for name := range directives {
		webtest.Eventually(t, "nginx writes "+name, func() bool {
			text, _ := os.ReadFile(filepath.Join(dir, name+".log"))
			logs[name] = string(text)
			return strings.Count(logs[name], "\n") == len(requests)
		})
	}
	return logs
}

func TestNginxsLogIsReadByTheFormatThatWroteIt(t *testing.T) {
	const object = `'{"msec":$msec,"request_time":$request_time,"remote_addr":"$remote_addr","http_x_forwarded_for":"$http_x_forwarded_for",'
		'"host":"$host","request":"$request","status":$status,"http_user_agent":"$http_user_agent",'
		'"http_x_api_key":"$http_x_api_key","http_cookie":"$http_cookie"}'`
	directives := map[string]string{}
	for name, format := range map[string]string{
		"appended": `'$remote_addr - $remote_user [$time_local] "$request" $status $body_bytes_sent "$http_referer" "$http_user_agent" '
			'X-Forwarded-For="$http_x_forwarded_for" $host "$http_x_api_key" sid=$cookie_sid'`,
		"json":      "escape=json " + object,
		"hexinjson": object,
		"nested": `escape=json '{ "at": "$time_iso8601", "who": {"peer": "$remote_addr:$remote_port", "via": "$http_x_forwarded_for"}, '
			'"what": "$request_method $scheme://$http_host$request_uri", "code": $status, "key": "$http_x_api_key", "sid": "$cookie_sid" }'`,
		"unquoted": `'$time_local $http_x_forwarded_for $remote_addr $request $status $host $pipe$connection $http_user_agent $http_x_api_key $cookie_sid'`,
		"pipes":    `'$remote_addr | $msec | $request_method | $host$uri$is_args$args | $status | $http_x_forwarded_for | $http_x_api_key | $http_cookie'`,
		"tabs":     `escape=json '$time_iso8601\t$remote_addr\t$host\t$request_method\t$uri\t$args\t$status\t$http_x_forwarded_for\t$http_x_api_key\t$cookie_sid'`,
		"raw":      `escape=none '[$time_local] $remote_addr $host "$request" $status "$http_x_forwarded_for" "$http_x_api_key" "$cookie_sid"'`,
	} {
		directives[name] = "log_format " + name + " " + format + ";"
	}
	const key = `k"é\t\`
	full, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "http://shop.example/a%20b?k=1", nil)
	webtest.Must(t, err)
	bare := full.Clone(t.Context())
	full.Header = http.Header{
		"X-Forwarded-For": {"2001:db8::1, 192.0.2.1"}, "X-Api-Key": {key}, "Cookie": {"a=b; sid=s1"}, "User-Agent": {`Odd "agent" (X11, Linux)`},
	}
	start := time.Now().Truncate(time.Second).Add(-time.Second)
	logs := nginxLogs(t, directives, full, bare)

	check := func(name, log string, template *Template) {
		reader, err := NewReader(name, strings.NewReader(log), []string{"header.X-API-Key", "cookie.sid", "query.k"}, template)
		webtest.Must(t, err)
		for _, want := range []string{
			fmt.Sprint("2001:db8::1, 192.0.2.1|", fingerprint.Of(key), "|", fingerprint.Of("s1")),
			"||",
		} {
			r, err := reader.Next()
			if err != nil {
				t.Errorf("%s: %v\n%s", name, err, log)
				return
			}
			want = "127.0.0.1 POST shop.example /a%20b?k=1 201 " + fingerprint.Of("1").String() + " " + want
			got := fmt.Sprintf("%s %s %s %s %d %s %s|%s|%s", r.Peer, r.Method, r.Host, r.Target, r.Status, r.Labels[2].Text, r.ForwardedFor, r.Labels[0].Text, r.Labels[1].Text)
			if at := time.Unix(0, r.Time); got != want || !r.Labels[0].Known || at.Before(start) || at.After(time.Now()) {
				t.Errorf("%s\n%sgot  %s at %v\nwant %s", name, log, got, at, want)
			}
		}
		if _, err := reader.Next(); !errors.Is(err, io.EOF) || reader.UnreadAddress != "" || reader.Caveats != 0 {
			t.Errorf("%s: got %v and %+v", name, err, reader.Summary)
		}
	}
	for name, directive := range directives {
		template, err := ParseLogFormat(directive)
		webtest.Must(t, err)
		check(name, logs[name], template)
		check(name+" from docker compose", "web-1  | "+strings.Replace(logs[name], "\n", "\nweb-1  | ", 1), template)
	}
	check("json by its keys", logs["json"], nil)
	check("hexinjson by its keys", logs["hexinjson"], nil)
}
