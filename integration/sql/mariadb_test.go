package sql_test

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fusebox/fusebox/internal/testkit/testtool"
)

// startMariaDB serves an empty database named "app", open to any user, until stop is called or the test ends.
func startMariaDB(t *testing.T) (address string, stop func()) {
	t.Helper()
	program, dir := testtool.Need(t, "mariadbd"), t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "app"), 0o700))
	address = testtool.FreeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	args := []string{
		"--no-defaults", "--datadir=" + dir, "--socket=mariadb.sock", "--bind-address=" + host, "--port=" + port,
		"--skip-grant-tables", "--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	server := exec.Command(program, args...)
	log, err := server.StderrPipe()
	must(t, err)
	must(t, server.Start())
	stop = sync.OnceFunc(func() {
		server.Process.Kill()
		server.Wait()
	})
	t.Cleanup(stop)

	var said strings.Builder
	for lines := bufio.NewScanner(io.TeeReader(log, &said)); lines.Scan(); {
		if strings.Contains(lines.Text(), "ready for connections") {
			go io.Copy(io.Discard, log)
			return address, stop
		}
	}
	t.Fatalf("MariaDB did not start:\n%s", &said)
	return "", nil
}
