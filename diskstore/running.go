package diskstore

import (
	"context"
	"crypto/rand"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/fusebox/fusebox/internal/problem"
	"github.com/fusebox/fusebox/internal/store"
)

// Each process locks a file "running.ID.INSTANCE", and removes it when it closes the store.
// The system frees the lock of one that dies, so a file that is not locked tells of that.
const (
	runningPrefix = "running."
	runningLock   = "running-list.lock"
)

// markRunning tells the host of processes that died, and returns what removes this one's mark.
// A folder that takes no writes goes unmarked, and is reported by the probe.
func (f folder) markRunning(ctx context.Context, host store.Host) (unmark func()) {
	unmark = func() {}
	_ = f.locked(ctx, runningLock, func(root *os.Root) error {
		names, _ := fs.Glob(root.FS(), runningPrefix+"*.*")
		for _, name := range names {
			lock := flock.New(filepath.Join(string(f), name), flock.SetFlag(os.O_RDONLY))
			if free, _ := lock.TryLock(); free && lock.Close() == nil && root.Remove(name) == nil {
				instance, _ := url.QueryUnescape(strings.SplitN(name, ".", 3)[2])
				host.Interrupted(instance)
			}
		}
		const longest = 64 // escaped, it still fits a file's name
		path := filepath.Join(string(f), runningPrefix+rand.Text()[:8]+"."+url.QueryEscape(problem.Clip(host.Instance(), longest)))
		lock := flock.New(path)
		_, err := lock.TryLock()
		unmark = func() {
			err := os.Remove(path)
			if _ = lock.Close(); err != nil { // Windows removes no file that is open
				_ = os.Remove(path)
			}
		}
		return err
	})
	return unmark
}
