//go:build !unix

package proxy

import "net"

// writeNow writes nothing: here a socket cannot be written to without waiting.
func writeNow(net.Conn, []byte) (written int) { return 0 }
