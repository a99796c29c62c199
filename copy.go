package fabricnet

import (
	"errors"
	"io"
	"math"
	"net"
	"runtime"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// ReadFrom writes to the connection what it reads from r, until [io.EOF].
//
// On a fabric, a regular file, a socket, another Conn or a reader of memory is
// read straight into the memory that is sent, also through an [io.LimitedReader].
// On the provider kernel it is [net.TCPConn.ReadFrom], with sendfile and splice.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.readFrom(r)
	return n, c.wrapCopy("readfrom", err)
}

// WriteTo writes to w what it reads from the connection, until [io.EOF].
//
// On a fabric, a regular file, a socket, another Conn or a buffer is written
// straight from the memory that was received. On the provider kernel it is
// [net.TCPConn.WriteTo].
func (c *Conn) WriteTo(w io.Writer) (int64, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.writeTo(w, noLimit)
	return n, c.wrapCopy("writeto", err)
}

const noLimit = math.MaxInt64

// wrapCopy leaves alone an error that names this connection already.
func (c *Conn) wrapCopy(op string, err error) error {
	if own, ok := errors.AsType[*net.OpError](err); err == nil || ok && own.Source == net.Addr(c.local) {
		return err
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.local, Addr: c.remote, Err: err}
}

// connOf returns nil unless v is one of this package's connections. A program's
// type that embeds one may have its own Read and Write.
func connOf(v any) *Conn {
	if pooled, ok := v.(*pooledConn); ok {
		return pooled.Conn
	}
	if c, ok := v.(*Conn); ok && c.ok() {
		return c
	}
	return nil
}

func (c *Conn) readFrom(r io.Reader) (int64, error) {
	source, limit := r, int64(noLimit)
	limited, isLimited := r.(*io.LimitedReader)
	if isLimited {
		source, limit = limited.R, limited.N
	}
	var n int64
	var err error
	to, onKernel := c.t.(*kernelConn)
	switch from, socket := connOf(source), socketOf(source); {
	case from != nil:
		n, err = from.writeTo(c, limit)
	case onKernel:
		return to.readFrom(r)
	case socket != nil:
		n, err = c.readFromSocket(socket, limit)
	case readsAtOnce(source):
		return c.readInPlace(r)
	default:
		return copyPlain(c, r, noLimit)
	}
	if isLimited {
		limited.N -= n
	}
	return n, err
}

// writeTo copies limit bytes at most.
func (c *Conn) writeTo(w io.Writer, limit int64) (int64, error) {
	defer runtime.KeepAlive(c)
	defer runtime.KeepAlive(w) // It may be a Conn, of which only the socket is used below.
	if from, ok := c.t.(*kernelConn); ok {
		return from.writeTo(w, limit)
	}
	if conn := connOf(w); conn != nil {
		switch to := conn.t.(type) {
		case fabricConn:
			return c.writeInPlace(connSink{conn, to.Stream}, limit)
		case *kernelConn:
			defer to.beginCopy()()
			n, err := c.writeTo(to.TCPConn, limit)
			to.countWritten(n)
			return n, err
		}
	}
	if socket := socketOf(w); socket != nil {
		return c.writeInPlace(socket, limit)
	}
	if writesAtOnce(w) {
		return c.writeInPlace(promptSink{w}, limit)
	}
	return copyPlain(w, c, limit)
}

// copyPlain is for a source or a sink that may block, and so must not be lent
// registered memory. It would keep that from other connections meanwhile.
func copyPlain(w io.Writer, r io.Reader, limit int64) (int64, error) {
	buf := ring.GetPlain()
	defer buf.Release()
	return io.CopyBuffer(struct{ io.Writer }{w}, io.LimitReader(r, limit), buf.For(ring.NewOwner(), ring.PlainSize))
}
