package app

import (
	"crypto/sha256"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/redisstore"
)

// openStores returns the Box's store and, beside Redis, the state folder. A folder that cannot be opened is nil.
func (s Settings) openStores(log *slog.Logger) (store, local fusebox.Store, err error) {
	if s.Redis == "" {
		return s.openFolder(log, "overrides, counts and the journal"), nil, nil
	}
	store, err = redisstore.Open(s.Redis, &redisstore.Options{Namespace: s.Namespace})
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", s.name("redis"), err)
	}
	return store, s.openFolder(log, "the counts of limits with scope: instance"), nil
}

func (s Settings) openFolder(log *slog.Logger, keeps string) (store fusebox.Store) {
	dir, err := s.stateDir()
	if err == nil {
		store, err = diskstore.Open(dir)
	}
	if err != nil {
		log.Warn(keeps+" will not survive a restart; name a folder with "+s.name("state"), "error", err)
	}
	return store
}

// stateDir follows the XDG convention, with a folder for each rules file.
func (s Settings) stateDir() (string, error) {
	if s.State != "" {
		return s.State, nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		base = filepath.Join(home, ".local", "state")
	}
	path, err := filepath.Abs(s.Files[0])
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(base, "fusebox", fmt.Sprintf("%s-%x", filepath.Base(path), sum[:6])), err
}
