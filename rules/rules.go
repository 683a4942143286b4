// Package rules reads and watches a Fusebox rules file.
//
// The file is YAML, and docs/reference/rules.md lists its keys. Its proxy section is for
// the fusebox binary and is skipped here, so one file can serve both.
package rules

import (
	"context"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/config"
)

// Load reads and validates the file at path or, if that is a folder, its .yaml
// and .yml files as one set of rules. Its error lists every problem,
// one to a line, as "FILE:LINE: ...". For a missing file it matches [io/fs.ErrNotExist].
func Load(path string) (fusebox.Rules, error) { return config.LoadRules(path) }

// Parse is [Load] for a file's content. Its errors call the file "rules".
func Parse(data []byte) (fusebox.Rules, error) { return config.ParseRules("rules", data) }

// Watch applies the file or the folder at path to box, and then each change to it within two
// seconds, whether the file is written in place, renamed over or reached
// through symbolic links that are swapped.
//
// While the file is wrong, empty or missing, box keeps its last good rules and
// reports the problem once, in its log, its journal and [fusebox.RulesStatus].
//
// The file is the only source of rules: it replaces any that code has applied.
// Watch goes on until ctx ends, and then returns ctx's error.
func Watch(ctx context.Context, path string, box *fusebox.Box) error {
	config.WatchRules(ctx, path, box)
	return ctx.Err()
}
