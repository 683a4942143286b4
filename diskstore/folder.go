package diskstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/gofrs/flock"
)

const (
	// Reasons and sample errors may be sensitive, so only the owner may read them.
	dirMode  = 0o700
	fileMode = 0o600

	lockWait  = 5 * time.Second
	lockRetry = 2 * time.Millisecond

	tempName = "overrides.tmp"

	byteOrderMark = "\uFEFF" // some editors add one
)

// A folder is the absolute path of the state folder.
//
// Each operation opens it anew as an [os.Root], so a folder that was removed or
// remounted is found again. On Windows a Root also lets a writer rename a file
// that a reader has open, so readers need no lock on any system.
type folder string

func (f folder) readFile(name string) ([]byte, fs.FileInfo, error) {
	return f.readEnd(name, math.MaxInt64)
}

// readEnd returns a file or, if it is longer than most bytes, its end.
func (f folder) readEnd(name string, most int64) ([]byte, fs.FileInfo, error) {
	file, err := os.OpenInRoot(string(f), name)
	if err != nil {
		return nil, nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(file, max(0, info.Size()-most), most))
	return data, info, err
}

// locked runs work while it holds the named lock. The system frees the lock of
// a process that dies, so there is never a stale one to clear.
func (f folder) locked(ctx context.Context, name string, work func(*os.Root) error) error {
	if err := os.MkdirAll(string(f), dirMode); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(filepath.Join(string(f), name))
	if _, err := lock.TryLockContext(wait, lockRetry); err != nil {
		if ctx.Err() == nil && wait.Err() != nil {
			return fmt.Errorf("another writer has held %s for %s", name, lockWait)
		}
		return err
	}
	defer lock.Close()
	root, err := os.OpenRoot(string(f))
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root)
}

// wrapError adds the folder to an error, since a Root's errors give only the file's name.
func (f folder) wrapError(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("state folder %s: %w", f, err)
}

// writeTemp puts data on the disk under tempName. The overrides lock lets every
// writer use that one name, so crashes cannot pile up temporary files.
func writeTemp(root *os.Root, data []byte) error {
	file, err := root.OpenFile(tempName, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, fileMode)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}

// replace leaves the named file wholly old or wholly new, whenever it is interrupted.
func replace(root *os.Root, name string, data []byte) error {
	if err := writeTemp(root, data); err != nil {
		return err
	}
	if err := root.Rename(tempName, name); err != nil {
		return err
	}
	return syncFolder(root.Name())
}

// syncFolder puts a folder's names on the disk.
func syncFolder(path string) error {
	if runtime.GOOS == "windows" { // which cannot flush a folder
		return nil
	}
	dir, err := os.Open(path) //nolint:gosec // the state folder
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
