package proxy

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/engine/admission"
	"github.com/fusebox/fusebox/internal/fingerprint"
	"github.com/fusebox/fusebox/internal/label"
	"github.com/fusebox/fusebox/internal/replay/accesslog"
)

// A loggedLabel is a label, or a list of them, that replay needs beside an entry's own fields.
type loggedLabel struct {
	name string
	// onlyFromTrusted is set for a header that only picks a tier, and so counts only from a trusted proxy.
	onlyFromTrusted bool
}

func loggedLabels(rules fusebox.Rules) []loggedLabel {
	isKey := map[string]bool{}
	for _, limit := range rules.Limits {
		parts := label.Split(limit.By)
		if len(parts) > 1 {
			isKey[limit.By] = true
		}
		for _, name := range parts {
			if fingerprint.Secret(name) || strings.HasPrefix(name, label.JWTPrefix) {
				isKey[name] = true
			}
		}
		switch tiers := limit.Tiers; {
		case tiers == nil || isKey[tiers.By]:
		case strings.HasPrefix(tiers.By, "header."):
			isKey[tiers.By] = false
		case label.OnlyFuseboxLogs(tiers.By):
			isKey[tiers.By] = true
		}
	}
	var labels []loggedLabel
	for _, name := range slices.Sorted(maps.Keys(isKey)) {
		labels = append(labels, loggedLabel{name, !isKey[name]})
	}
	return labels
}

func (x *exchange) log(arrived time.Time) {
	entry := accesslog.Entry{
		Time: arrived, Duration: time.Since(arrived), IP: x.client, Method: x.r.Method, Host: x.r.Host, Path: x.path,
		Status: x.status, Reason: string(x.problem.Reason), Guard: x.problem.Guard, Rule: x.problem.Rule,
		TraceID: accesslog.TraceID(x.r.Header.Get("Traceparent")),
		Labels:  make([]accesslog.Label, len(x.snapshot.labels)),
	}
	entry.Facts = x.receipt.Facts()
	if x.route != nil {
		entry.Route = x.route.Match
	}
	if up := x.upstream.Load(); up != nil {
		entry.Upstream = up.Name
	}
	for i, l := range x.snapshot.labels {
		if entry.Labels[i].Name = l.name; !l.onlyFromTrusted || x.trustedPeer {
			entry.Labels[i].Value = admission.KeyOf(l.name, x.label)
		}
	}
	x.proxy.opts.AccessLog.Log(entry)
}
