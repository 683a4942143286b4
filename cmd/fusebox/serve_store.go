package main

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/diskstore"
	"github.com/fusebox/fusebox/redisstore"
)

// openStores returns the Box's store and, beside Redis, the state folder. A folder that cannot be opened is nil.
func (s *serveFlags) openStores() (store, local fusebox.Store, err error) {
	if s.redis == "" {
		return s.openFolder("overrides, counts and the journal"), nil, nil
	}
	store, err = redisstore.Open(s.redis, &redisstore.Options{Namespace: s.namespace})
	if err != nil {
		return nil, nil, err
	}
	return store, s.openFolder("the counts of limits with scope: instance"), nil
}

func (s *serveFlags) openFolder(keeps string) (store fusebox.Store) {
	dir, err := s.stateDir()
	if err == nil {
		store, err = diskstore.Open(dir)
	}
	if err != nil {
		s.log.Warn(keeps+" will not survive a restart; name a folder with --state", "error", err)
	}
	return store
}

// stateDir follows the XDG convention, with a folder for each rules file.
func (s *serveFlags) stateDir() (string, error) {
	if s.state != "" {
		return s.state, nil
	}
	base := os.Getenv("XDG_STATE_HOME")
	if base == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		base = filepath.Join(home, ".local", "state")
	}
	path, err := filepath.Abs(s.files[0])
	sum := sha256.Sum256([]byte(path))
	return filepath.Join(base, "fusebox", fmt.Sprintf("%s-%x", filepath.Base(path), sum[:6])), err
}
