package tokens

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/adminapi"
	"github.com/fusebox/fusebox/internal/engine/clock"
)

// rereadAfter is how old the tokens may be when a request is checked against them.
const rereadAfter = time.Second

// A File follows a file of tokens.
type File struct {
	path string
	log  *slog.Logger

	mu      sync.Mutex
	readAt  time.Time
	data    []byte
	tokens  list
	problem error // of the latest reading
}

// Open reads a file of tokens.
func Open(path string, log *slog.Logger) (*File, error) {
	f := &File{path: path, log: log}
	if err := f.reread(); err != nil {
		return nil, err
	}
	return f, nil
}

// Identify returns who has the request's bearer token.
func (f *File) Identify(r *http.Request) (adminapi.Identity, bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.refresh()
	return f.tokens.find(adminapi.BearerToken(r))
}

// Watch reads the file until ctx ends, also while no request comes, and reports how each reading went.
func (f *File) Watch(ctx context.Context, report func(inForce int, err error)) {
	for clock.Sleep(ctx, rereadAfter) == nil {
		f.mu.Lock()
		f.refresh()
		inForce, err := len(f.tokens), f.problem
		f.mu.Unlock()
		report(inForce, err)
	}
}

// refresh reads the file if that is due, and logs each problem once.
func (f *File) refresh() {
	if time.Since(f.readAt) < rereadAfter {
		return
	}
	err := f.reread()
	if err != nil && (f.problem == nil || err.Error() != f.problem.Error()) {
		f.log.Error("the file of tokens was not reloaded", "tokens_in_force", len(f.tokens), "error", err)
	}
	f.problem = err
}

// reread keeps the last good tokens while the file is wrong, so that a typo locks nobody out during an incident.
// A file that is deleted or emptied revokes them all.
func (f *File) reread() error {
	f.readAt = time.Now()
	data, err := read(f.path)
	if errors.Is(err, fs.ErrNotExist) {
		f.data, f.tokens = nil, nil
	}
	if err != nil || bytes.Equal(data, f.data) {
		return err
	}
	tokens, err := parse(f.path, data)
	if err == nil {
		f.data, f.tokens = data, tokens
	}
	return err
}
