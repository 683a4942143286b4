package webtest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// socketBuffer is how much a sender on a [Network] can get ahead of its receiver.
const socketBuffer = 16 << 10

// A memoryConn is one end of a connection on a [Network]. It behaves as a socket does, where [net.Pipe] has no
// buffer, and gRPC's bufconn lets a deadline that has been lifted end a later read.
type memoryConn struct {
	in, out       *pipe
	local, remote net.Addr
}

func connectedPair(from, to net.Addr) (client, server net.Conn) {
	up, down := newPipe(), newPipe()
	return memoryConn{down, up, from, to}, memoryConn{up, down, to, from}
}

func (c memoryConn) Read(p []byte) (int, error)  { return c.in.read(p) }
func (c memoryConn) Write(p []byte) (int, error) { return c.out.write(p) }
func (c memoryConn) LocalAddr() net.Addr         { return c.local }
func (c memoryConn) RemoteAddr() net.Addr        { return c.remote }

func (c memoryConn) Close() error {
	c.in.close(&c.in.reader)
	c.out.close(&c.out.writer)
	return nil
}

func (c memoryConn) SetReadDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	return nil
}

func (c memoryConn) SetWriteDeadline(t time.Time) error {
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

func (c memoryConn) SetDeadline(t time.Time) error {
	c.in.setDeadline(&c.in.reader, t)
	c.out.setDeadline(&c.out.writer, t)
	return nil
}

// A pipe carries bytes one way.
type pipe struct {
	mu             sync.Mutex
	changed        sync.Cond
	buffer         bytes.Buffer
	reader, writer pipeEnd
}

type pipeEnd struct {
	closed   bool
	deadline time.Time
	// timer only wakes whoever waits, who then reads the clock. So one that fires late does no harm.
	timer *time.Timer
}

func newPipe() *pipe {
	p := new(pipe)
	p.changed.L = &p.mu
	return p
}

func (e *pipeEnd) err() error {
	switch {
	case e.closed:
		return net.ErrClosed
	case !e.deadline.IsZero() && !time.Now().Before(e.deadline):
		return os.ErrDeadlineExceeded
	}
	return nil
}

func (p *pipe) read(into []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		switch err := p.reader.err(); {
		case err != nil:
			return 0, err
		case p.buffer.Len() > 0:
			p.changed.Broadcast()
			return p.buffer.Read(into)
		case p.writer.closed:
			return 0, io.EOF
		}
		p.changed.Wait()
	}
}

func (p *pipe) write(data []byte) (written int, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for {
		if err := p.writer.err(); err != nil {
			return written, err
		}
		if p.reader.closed {
			return written, syscall.EPIPE
		}
		if n := min(len(data)-written, socketBuffer-p.buffer.Len()); n > 0 {
			p.buffer.Write(data[written : written+n])
			written += n
			p.changed.Broadcast()
		}
		if written == len(data) {
			return written, nil
		}
		p.changed.Wait()
	}
}

func (p *pipe) close(e *pipeEnd) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.closed = true
	p.changed.Broadcast()
}

func (p *pipe) setDeadline(e *pipeEnd, t time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	e.deadline = t
	if e.timer != nil {
		e.timer.Stop()
	}
	switch left := time.Until(t); {
	case t.IsZero():
	case left > 0:
		e.timer = time.AfterFunc(left, p.wake)
	default: // in fake time, two timers that are due as they are set can crash the race detector
		p.changed.Broadcast()
	}
}

func (p *pipe) wake() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.changed.Broadcast()
}
