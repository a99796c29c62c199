package fabricnet

import (
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// kernelConn counts a TCP connection's bytes, and lends buffers of ordinary memory.
type kernelConn struct {
	*net.TCPConn
	byteCounts
	owner ring.Owner

	reading sync.Mutex // It is held through Read and ReadFunc, and guards the rest.
	// left is what the function of a ReadFunc has left unread in buf.
	left []byte
	buf  *ring.Plain

	leftCount atomic.Int64 // It is len(left), for those who cannot wait for a read.
}

func newKernelConn(c *net.TCPConn, cfg *Config) *Conn {
	// The sizes are advice, which the kernel also caps in silence.
	if cfg.ReadBuffer > 0 {
		_ = c.SetReadBuffer(cfg.ReadBuffer)
	}
	if cfg.WriteBuffer > 0 {
		_ = c.SetWriteBuffer(cfg.WriteBuffer)
	}
	t := &kernelConn{TCPConn: c, owner: ring.NewOwner()}
	return newConn(t, c.LocalAddr().(*net.TCPAddr), c.RemoteAddr().(*net.TCPAddr), Info{Provider: kernelName})
}

func (c *kernelConn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return c.TCPConn.Read(p)
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	if len(c.left) > 0 {
		return c.useLeft(func(data []byte) int { return copy(p, data) })
	}
	n, err := c.TCPConn.Read(p)
	c.countRead(int64(n))
	return n, err
}

func (c *kernelConn) ReadFunc(use func([]byte) int) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if len(c.left) == 0 {
		if socket := socketOf(c.TCPConn); socket != nil { // An idle connection must hold no buffer.
			if err := socket.awaitData(); err != nil {
				return 0, err
			}
		}
		buf := ring.GetPlain()
		n, err := c.TCPConn.Read(buf.Raw())
		if n == 0 {
			buf.Release()
			return 0, err
		}
		c.buf, c.left = buf, buf.Raw()[:n]
	}
	return c.useLeft(use)
}

// useLeft needs c.reading.
func (c *kernelConn) useLeft(use func([]byte) int) (int, error) {
	if err := c.usable(syscall.RawConn.Read); err != nil {
		return 0, err
	}
	n, err := stream.CheckCount(use(slices.Clip(c.left)), len(c.left))
	c.countRead(int64(n))
	c.left = c.left[n:]
	c.leftCount.Store(int64(len(c.left)))
	if len(c.left) == 0 {
		c.buf.Release()
		c.buf, c.left = nil, nil
	}
	return n, err
}

// usable returns the error for a closed connection or a deadline that has passed.
func (c *kernelConn) usable(direction func(syscall.RawConn, func(uintptr) bool) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	return direction(raw, func(uintptr) bool { return true })
}

func (c *kernelConn) Write(p []byte) (int, error) {
	n, err := c.TCPConn.Write(p)
	c.countWritten(int64(n))
	return n, err
}

func (c *kernelConn) WriteFunc(size int, fill func([]byte) int) (int, error) {
	if err := c.usable(syscall.RawConn.Write); err != nil || size == 0 {
		return 0, err
	}
	plain := ring.GetPlain()
	defer plain.Release()
	buf := plain.For(c.owner, size)
	n, err := stream.CheckCount(fill(buf), len(buf))
	if n == 0 {
		return 0, err
	}
	return c.Write(buf[:n])
}

func (c *kernelConn) WriteBuffers(bufs *net.Buffers) (int64, error) {
	n, err := bufs.WriteTo(c.TCPConn)
	c.countWritten(n)
	return n, err
}

// readFrom leaves the copy to package net, which has sendfile and splice.
func (c *kernelConn) readFrom(r io.Reader) (int64, error) {
	defer c.beginCopy()()
	n, err := c.ReadFrom(r)
	c.countWritten(n)
	return n, err
}

// writeTo is like readFrom, for limit bytes at most. Package net has to see
// the sockets of both ends for that.
func (c *kernelConn) writeTo(w io.Writer, limit int64) (total int64, err error) {
	if left := min(c.leftCount.Load(), limit); left > 0 { // These have left the socket, so only Read has them.
		if total, err = io.Copy(w, io.LimitReader(struct{ io.Reader }{c}, left)); err != nil {
			return total, err
		}
		if limit != noLimit {
			limit -= total
		}
	}
	defer c.beginCopy()()
	r := limitTo(c.TCPConn, limit)
	var n int64
	if to := connOf(w); to != nil {
		n, err = to.readFrom(r, to.readGeneric)
	} else {
		n, err = io.Copy(w, r)
	}
	c.countRead(n)
	return total + n, err
}

func (c *kernelConn) abandon() { _ = c.Close() } // Nobody is left to tell.

func (c *kernelConn) status(to *ConnStatus) {
	readSocketStatus(c.TCPConn, to)
	to.Stats.Unread += int(c.leftCount.Load())
	counted := c.stats()
	to.Stats.BytesRead, to.Stats.BytesWritten = counted.BytesRead, counted.BytesWritten
}
