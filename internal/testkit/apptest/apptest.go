// Package apptest runs one small app on servers that we did not write, and sends it a healthy mixed load.
// Tests and benchmarks share it.
//
// The app's endpoints are /healthz (instant), /item (up to 5 ms), /page (200 to 400 ms), /report (2 s),
// /upload and /download (8 MiB). None of them queues. On Node, ?compute=N takes N ms of CPU.
package apptest

import (
	"bytes"
	"context"
	_ "embed" // for the apps
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var (
	//go:embed apps/app.js
	nodeApp string
	//go:embed apps/app.py
	pythonApp string
	//go:embed apps/nginx.conf
	nginxConfig string
)

// startTimeout is how long a server may take to listen, or to end.
const startTimeout = 20 * time.Second

// A Server is a program that listens on an address.
type Server struct {
	Address string
	Command []string
	Files   map[string]string // by name, for the folder that it runs in
}

// Servers returns, by the name of its program, a function that gives each server for an address on loopback.
func Servers() map[string]func(address string) Server {
	return map[string]func(string) Server{"node": Node, "gunicorn": gunicorn, "nginx": nginx}
}

// Node returns the app on Node.
func Node(address string) Server {
	port := address[strings.LastIndex(address, ":")+1:]
	return Server{address, []string{"node", "app.js", port}, map[string]string{"app.js": nodeApp}}
}

func gunicorn(address string) Server {
	command := []string{"gunicorn", "--threads", "200", "--graceful-timeout", "1", "--bind", address, "app:app"}
	return Server{address, command, map[string]string{"app.py": pythonApp}}
}

func nginx(address string) Server {
	return Server{address, []string{"nginx", "-p", ".", "-e", "stderr", "-c", "nginx.conf"}, map[string]string{
		"nginx.conf": strings.ReplaceAll(nginxConfig, "ADDRESS", address),
		"page":       strings.Repeat("x", 16<<10),
		"report":     strings.Repeat("x", 84<<10),
		"download":   strings.Repeat("x", 8<<20),
	}}
}

// Start runs the server in dir, and waits until it listens. The function that it returns ends the server,
// and gives what that wrote to its standard error.
func (s Server) Start(ctx context.Context, dir string) (stop func() string, err error) {
	for name, text := range s.Files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			return nil, err
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	var output bytes.Buffer
	cmd := exec.CommandContext(ctx, s.Command[0], s.Command[1:]...)
	cmd.Dir, cmd.Stderr, cmd.WaitDelay = dir, &output, startTimeout
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Start(); err != nil {
		cancel()
		return nil, err
	}
	stop = func() string {
		cancel()
		_ = cmd.Wait() // it was told to end
		return output.String()
	}
	if err := awaitListener(s.Address); err != nil {
		return nil, fmt.Errorf("%s did not start: %w\n%s", s.Command[0], err, stop())
	}
	return stop, nil
}

func awaitListener(address string) error {
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			return conn.Close()
		}
		if time.Since(start) > startTimeout {
			return err
		}
	}
}
