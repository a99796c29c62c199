package kernel

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/lend"
	"github.com/fabricnet/fabricnet/internal/relay"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A conn is a [transport.Conn] on a socket. It counts the bytes, and lends buffers of ordinary memory.
type conn struct {
	Socket
	label transport.Label
	meter meter
	owner lend.Owner

	reading sync.Mutex // The mutex is held through Read and ReadFunc, and guards left and buf.
	// left is what the function of a ReadFunc has left unread in buf.
	left []byte
	buf  *lend.Buffer
	// leftCount is len(left), for those who cannot wait for a read to end.
	leftCount atomic.Int64
}

func newConn(socket Socket, o *transport.Options, total *traffic) *conn {
	// The sizes are advice, which the kernel also caps in silence.
	if o.ReadBuffer > 0 {
		_ = socket.SetReadBuffer(o.ReadBuffer)
	}
	if o.WriteBuffer > 0 {
		_ = socket.SetWriteBuffer(o.WriteBuffer)
	}
	return &conn{
		Socket: socket, meter: meter{socket: socket, total: total}, owner: lend.NewOwner(),
		label: transport.Label{
			Provider: transport.Kernel, Network: o.Network,
			Local: socket.LocalAddr().(*net.TCPAddr), Remote: socket.RemoteAddr().(*net.TCPAddr),
		},
	}
}

func (c *conn) Label() *transport.Label { return &c.label }
func (*conn) Device() string            { return "" }

// TCPConn returns the socket. It is not for the simulation.
func (c *conn) TCPConn() *net.TCPConn {
	if s, ok := c.Socket.(suspect); ok {
		return s.Socket.(*net.TCPConn)
	}
	return c.Socket.(*net.TCPConn)
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return c.Socket.Read(p)
	}
	c.reading.Lock()
	defer c.reading.Unlock()
	if len(c.left) > 0 {
		return c.useLeft(func(data []byte) int { return copy(p, data) })
	}
	n, err := c.Socket.Read(p)
	c.meter.addRead(int64(n))
	return n, err
}

func (c *conn) ReadFunc(use func([]byte) int) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	if len(c.left) == 0 {
		if socket := relay.SocketOf(c.Socket); socket != nil { // An idle connection must hold no buffer.
			if err := socket.AwaitData(); err != nil {
				return 0, err
			}
		}
		buf := lend.Get()
		n, err := c.Socket.Read(buf.Raw())
		if n == 0 {
			buf.Release()
			return 0, err
		}
		c.buf, c.left = buf, buf.Raw()[:n]
	}
	return c.useLeft(use)
}

// useLeft needs c.reading.
func (c *conn) useLeft(use func([]byte) int) (int, error) {
	if err := c.usable(syscall.RawConn.Read); err != nil {
		return 0, err
	}
	n, err := lend.CheckCount(use(slices.Clip(c.left)), len(c.left))
	c.meter.addRead(int64(n))
	c.left = c.left[n:]
	c.leftCount.Store(int64(len(c.left)))
	if len(c.left) == 0 {
		c.buf.Release()
		c.buf, c.left = nil, nil
	}
	return n, err
}

// usable returns the error for a closed connection or a deadline that has passed.
func (c *conn) usable(direction func(syscall.RawConn, func(uintptr) bool) error) error {
	raw, err := c.SyscallConn()
	if err != nil {
		return err
	}
	return direction(raw, func(uintptr) bool { return true })
}

func (c *conn) Write(p []byte) (int, error) {
	n, err := c.Socket.Write(p)
	c.meter.addWritten(int64(n))
	return n, err
}

func (c *conn) WriteFunc(size int, fill func([]byte) int) (int, error) {
	if err := c.usable(syscall.RawConn.Write); err != nil || size == 0 {
		return 0, err
	}
	plain := lend.Get()
	defer plain.Release()
	buf := plain.For(c.owner, size)
	n, err := lend.CheckCount(fill(buf), len(buf))
	if n == 0 {
		return 0, err
	}
	return c.Write(buf[:n])
}

func (c *conn) WriteBuffers(bufs *net.Buffers) (int64, error) {
	n, err := bufs.WriteTo(c.Socket)
	c.meter.addWritten(n)
	return n, err
}

func (c *conn) Abandon() { _ = c.Close() } // Nobody is left to tell.

func (c *conn) PeekConn() (syscall.RawConn, error) { return c.SyscallConn() }

func (c *conn) Stats() transport.Stats { return c.meter.stats() }

func (c *conn) Status() transport.Status {
	status, counted := socketStatus(c.Socket), c.Stats()
	status.Unread += int(c.leftCount.Load())
	status.BytesRead, status.BytesWritten = counted.BytesRead, counted.BytesWritten
	return status
}
