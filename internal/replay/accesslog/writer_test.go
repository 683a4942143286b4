//go:build unix

package accesslog

import (
	"bytes"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fusebox/fusebox/internal/fingerprint"
)

func mustOpen(t *testing.T, path string, warnings io.Writer) *Writer {
	t.Helper()
	w, err := Open(path, slog.New(slog.NewTextHandler(warnings, nil)))
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func entry(path string, labels ...Label) Entry {
	return Entry{Time: saleStart(), IP: "192.0.2.1", Method: "GET", Path: path, Status: 200, Labels: labels}
}

func content(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestEntriesReadBackWithSecretsAsFingerprints(t *testing.T) {
	path := filepath.Join(t.TempDir(), "access.log")
	w := mustOpen(t, path, t.Output())
	var wg sync.WaitGroup
	for range 100 {
		wg.Go(func() { w.Log(entry("/a\"\n", Label{"header.X-Key", "hunter2"}, Label{"query.k", ""})) })
	}
	wg.Wait()
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	w.Log(entry("/after-close"))
	text := content(t, path)
	m := mustRead(t, []string{"header.X-Key", "query.k"}, text)
	r := m.requests[0]
	if strings.Contains(text, "hunter2") || len(m.requests) != 100 || r.Target != "/a\"\n" ||
		r.Labels[0].Text != fingerprint.Of("hunter2").String() || r.Labels[1] != (Value{Known: true}) || w.Close() != nil {
		t.Errorf("got %d requests such as %+v", len(m.requests), r)
	}
}

func TestTheLogSurvivesRotation(t *testing.T) {
	for name, rotate := range map[string]func(path string){
		"renamed":               func(path string) { os.Rename(path, path+".1") },
		"renamed and recreated": func(path string) { os.Rename(path, path+".1"); os.WriteFile(path, nil, 0o600) },
		"truncated":             func(path string) { os.Truncate(path, 0) },
		"removed":               func(path string) { os.Remove(path) },
	} {
		synctest.Test(t, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "access.log")
			w := mustOpen(t, path, t.Output())
			defer w.Close()
			w.Log(entry("/before"))
			time.Sleep(time.Second)
			rotate(path)
			w.Log(entry("/after"))
			time.Sleep(time.Second)
			if text := content(t, path); !strings.HasPrefix(text, "{") || strings.Count(text, "\n") != 1 || !strings.Contains(text, "/after") {
				t.Errorf("%s: the new file has %q", name, text)
			}
		})
	}
}

func TestAFileThatTakesNothingBlocksNoRequestAndTheLossIsOwnedUpTo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "pipe")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	pipe, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer pipe.Close()
	var warnings bytes.Buffer
	w := mustOpen(t, path, &warnings)
	const entries = 5000
	bulky := entry("/", Label{"header.X-Key", strings.Repeat("k", maxQueued/500)}, Label{"note", strings.Repeat("n", 1000)})
	for range entries {
		w.Log(bulky)
	}
	closed := make(chan error, 1)
	go func() { closed <- w.Close() }()
	syscall.SetNonblock(int(pipe.Fd()), false)
	text, _ := io.ReadAll(pipe)
	<-closed
	m := mustRead(t, nil, string(text))
	if m.first.Dropped == 0 || int64(len(m.requests))+m.first.Dropped != entries {
		t.Errorf("%d were written and %d owned up to, of %d", len(m.requests), m.first.Dropped, entries)
	}
}

func TestAFullDiskWarnsOnceAMinute(t *testing.T) {
	if _, err := os.Stat("/dev/full"); err != nil {
		t.Skip("this system has no /dev/full")
	}
	synctest.Test(t, func(t *testing.T) {
		var warnings bytes.Buffer
		w := mustOpen(t, "/dev/full", &warnings)
		for range 90 {
			w.Log(entry("/"))
			time.Sleep(time.Second)
		}
		w.Close()
		if n := strings.Count(warnings.String(), "no space left"); n != 2 {
			t.Errorf("got %d warnings in 90 s:\n%s", n, &warnings)
		}
	})
}

func TestAPathThatCannotBeWrittenIsAnErrorAtTheStart(t *testing.T) {
	if _, err := Open(filepath.Join(t.TempDir(), "no", "access.log"), nil); err == nil || !strings.Contains(err.Error(), "access log") {
		t.Errorf("got %v", err)
	}
}
