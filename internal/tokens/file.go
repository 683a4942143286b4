package tokens

import (
	"bytes"
	"errors"
	"io/fs"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/fusebox/fusebox/internal/adminapi"
)

// rereadAfter is how old the tokens may be when a request is checked against them.
const rereadAfter = time.Second

// A File follows a file of tokens. It reads that only when a request comes, so it has nothing to close.
type File struct {
	path string
	log  *slog.Logger

	mu      sync.Mutex
	readAt  time.Time
	data    []byte
	tokens  list
	problem string // the last that was logged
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
	if time.Since(f.readAt) >= rereadAfter {
		f.logOnce(f.reread())
	}
	return f.tokens.find(adminapi.BearerToken(r))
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

func (f *File) logOnce(err error) {
	switch {
	case err == nil:
		f.problem = ""
	case err.Error() != f.problem:
		f.problem = err.Error()
		f.log.Error("the file of tokens was not reloaded", "tokens_in_force", len(f.tokens), "error", err)
	}
}
