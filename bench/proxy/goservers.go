package main

import (
	"context"
	"errors"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"net/http/httputil"
	"os"
	"slices"

	"github.com/fusebox/fusebox/bench/internal/stacks"
)

// bareProxy names the one Go server that is not a stack of middleware.
const bareProxy = "bare ReverseProxy"

// goServer runs this program again, as a server, so that it has a process and cores of its own as the others do.
func (b *bench) goServer(name string) contender {
	return contender{name, func(s site) launch {
		command := []string{os.Args[0], "-only", b.work.name, "-serve", name, b.dir, s.addr}
		return launch{command: append(command, b.upstreams...)}
	}}
}

// serve is the other side of goServer.
func (b *bench) serve(ctx context.Context, name string, args []string) (err error) {
	i := slices.Index(workloadNames(), b.only)
	if i < 0 || len(args) < 2 {
		return errors.New("-serve is for the benchmark's own use")
	}
	w := workloads()[i]
	b.dir = args[0]
	server := &http.Server{Addr: args[1], Handler: reverseProxy(w, args[2:])}
	if i := slices.IndexFunc(w.stacks, func(s stacks.Stack) bool { return s.Name == name }); i >= 0 {
		server.Handler, err = w.stacks[i].New(w.reject)
		if err != nil {
			return err
		}
	}
	server.Protocols = protocolsOf(w)
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if w.protocol == http2OverTLS {
		err = server.ListenAndServeTLS(b.file("cert.pem"), b.file("key.pem"))
	} else {
		err = server.ListenAndServe()
	}
	if errors.Is(err, http.ErrServerClosed) {
		return nil
	}
	return err
}

func reverseProxy(w workload, upstreams []string) http.Handler {
	transport := &http.Transport{MaxIdleConnsPerHost: idleConnections}
	if w.protocol == grpcOverH2C {
		transport.Protocols = protocolsOf(w)
	}
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme = "http"
			r.Out.URL.Host = upstreams[rand.N(len(upstreams))]
			r.SetXForwarded()
		},
		Transport: transport,
		ErrorLog:  log.New(io.Discard, "", 0), // the client reports what fails
	}
}

func protocolsOf(w workload) *http.Protocols {
	var p http.Protocols
	p.SetHTTP1(w.protocol == http1)
	p.SetHTTP2(w.protocol == http2OverTLS)
	p.SetUnencryptedHTTP2(w.protocol == grpcOverH2C)
	return &p
}
