package proxy

import "runtime"

// growStack gives a new goroutine, as HTTP/2 has for each request, the stack that forwarding needs.
// That is cheap while it has few frames to move. Left to grow by doubling, it takes twice as long: a sixth of a request.
//
//go:noinline
func growStack(touch bool) {
	if touch { // the frame has the room either way, and need not be cleared
		var room [24 << 10]byte
		runtime.KeepAlive(&room)
	}
}
