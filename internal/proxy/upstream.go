package proxy

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"

	"github.com/fusebox/fusebox/internal/config/section"
	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/proxy/upstream"
)

func (b *builder) upstream(at problem.Path, name string, cfg section.Upstream) *upstream.Upstream {
	opts := b.proxy.opts
	config := upstream.Config{
		Upstream: cfg, Name: name, TLSConfig: &tls.Config{MinVersion: tls.VersionTLS12}, Dial: b.proxy.dial, Resolver: opts.resolver,
		Logger: slog.New(&throttledHandler{Handler: opts.Logger.Handler()}),
	}
	if b.rules.Guards[cfg.Guard].Timeout == 0 {
		config.ResponseTimeout = opts.responseTimeout
	}
	if t := cfg.TLS; t != nil {
		b.clientTLS(at.To("tls"), t, config.TLSConfig)
		config.TLSFiles = fmt.Sprintf("%q", [][]byte{b.contents[t.CA], b.contents[t.Cert], b.contents[t.Key]})
	}
	up := upstream.New(context.Background(), config, b.old.upstreams[name])
	if cfg.Health != "" && cfg.Guard != "" && !cfg.IsPool() {
		b.probed[cfg.Guard] = append(b.probed[cfg.Guard], up)
	}
	return up
}

func (b *builder) clientTLS(at problem.Path, cfg *section.ClientTLS, config *tls.Config) {
	config.ServerName = cfg.ServerName
	if cfg.Cert != "" {
		config.Certificates = []tls.Certificate{*b.keyPair(at, cfg.Cert, cfg.Key)}
	}
	if cfg.CA == "" {
		return
	}
	config.RootCAs = x509.NewCertPool()
	if data, ok := b.read(at.To("ca"), cfg.CA); ok && !config.RootCAs.AppendCertsFromPEM(withoutBOM(data)) {
		b.problems.Addf(at.To("ca"), "%s holds no certificate in PEM", cfg.CA)
	}
}

func withoutBOM(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }

// probe returns a health probe for upstreams that share a guard's breaker. All must pass.
func probe(upstreams []*upstream.Upstream) func(context.Context) error {
	return func(ctx context.Context) error {
		for _, up := range upstreams {
			if err := up.Check(ctx, ""); err != nil {
				return fmt.Errorf("upstream %s: %w", up.Name, err)
			}
		}
		return nil
	}
}
