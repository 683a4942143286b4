//go:build unix

package proxy

import (
	"net"
	"syscall"
)

// writeNow writes as much of p as conn takes without waiting. It leaves any error for the next Write to report.
func writeNow(conn net.Conn, p []byte) (written int) {
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return 0
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Write(func(fd uintptr) (done bool) {
		written, _ = syscall.Write(int(fd), p)
		return true
	})
	return max(written, 0)
}
