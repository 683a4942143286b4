// Package diskstore keeps a Box's overrides, journal, long-period counts and
// usage in a folder, so that they outlive the process.
//
// An override is acknowledged only once it is on the disk. Several processes
// may share a folder on a local file system, and see each other's overrides
// within a second. So too the counts that the folder keeps, which add up
// when a new process overlaps with the old. To share a limit exactly takes redisstore.
package diskstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/fusebox/fusebox"
	"github.com/fusebox/fusebox/internal/store"
)

const pollEvery = 500 * time.Millisecond

// Open returns a store for [fusebox.Options] that lives in dir, which it
// creates if need be. The Box closes it.
//
// It fails only if dir cannot be a folder at all. A full or read-only disk must
// not keep a service from starting, so the store then opens, refuses overrides,
// and shows as down in the Box's status until the disk takes writes again.
func Open(dir string) (fusebox.Store, error) {
	if dir == "" {
		return nil, errors.New("diskstore: no state folder was named")
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, fmt.Errorf("diskstore: %w", err)
	}
	if err := os.MkdirAll(dir, dirMode); errors.Is(err, syscall.ENOTDIR) {
		return nil, fmt.Errorf("diskstore: %s cannot be the state folder, because a file is in its way: %w", dir, err)
	}
	return store.Seal(&disk{folder: folder(dir)}), nil
}

// An operation is a kind of disk access. Each can fail while the others work.
type operation int

const (
	readingOverrides operation = iota
	writingOverrides
	writingJournal
	writingIncidents
	numOperations
)

type disk struct {
	folder  folder
	polling sync.WaitGroup
	archive archiveState

	// mu is held from reading the overrides to passing them to the host, so that
	// the host never gets an older set after a newer one.
	mu       sync.Mutex
	host     store.Host // nil before Start and after Close
	stop     context.CancelFunc
	current  *overrides // nil until the folder has been read
	failures [numOperations]error
}

func (*disk) Kind() string { return "disk" }

func (d *disk) Start(host store.Host) {
	ctx, stop := context.WithCancel(context.Background())
	d.mu.Lock()
	d.host, d.stop = host, stop
	d.mu.Unlock()
	_ = d.refresh() // reported through Health
	unmark := d.folder.markRunning(ctx, host)
	d.polling.Go(func() {
		defer unmark()
		d.poll(ctx)
	})
}

// poll picks up other processes' overrides, and notices that a disk takes writes again.
func (d *disk) poll(ctx context.Context) {
	ticker := time.NewTicker(pollEvery)
	defer ticker.Stop()
	d.probe(ctx)
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		_ = d.refresh() // reported through Health
		if d.failing(writingOverrides) {
			d.probe(ctx)
		}
		d.foldLog(ctx)
	}
}

func (d *disk) Close() error {
	d.mu.Lock()
	if d.stop != nil {
		d.stop()
	}
	d.host = nil
	d.mu.Unlock()
	d.polling.Wait()
	return nil
}

// write runs work under a file lock, and reports the result to the host.
func (d *disk) write(ctx context.Context, op operation, lock string, work func(*os.Root) error) error {
	d.mu.Lock()
	closed := d.host == nil
	d.mu.Unlock()
	if closed {
		return errors.New("the store is closed")
	}
	err := d.folder.wrapError(d.folder.locked(ctx, lock, work))
	if err != nil && errors.Is(err, ctx.Err()) {
		return err // a cancelled call is no sign of a bad disk
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.report(op, err)
	return err
}

// report needs d.mu held.
func (d *disk) report(op operation, err error) {
	d.failures[op] = err
	if d.host != nil {
		d.host.Health(cmp.Or(d.failures[:]...))
	}
}

func (d *disk) failing(op operation) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.failures[op] != nil
}
