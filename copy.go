package fabricnet

import (
	"errors"
	"io"
	"math"
	"net"
	"runtime"
	"syscall"
)

// ReadFrom writes to the connection what it reads from r, until [io.EOF].
//
// On a fabric, a regular file, a socket, another Conn or a reader of memory is
// read straight into the memory that is sent, also through an [io.LimitedReader].
// After an error, a file or a reader of memory stands just behind the bytes that were
// written. Other readers are copied as package net copies them.
// On the provider kernel it is [net.TCPConn.ReadFrom], with sendfile and splice.
func (c *Conn) ReadFrom(r io.Reader) (int64, error) {
	if !c.ok() {
		return 0, syscall.EINVAL
	}
	n, err := c.readFrom(r, c.readFromUnknown)
	return n, c.wrapCopy("readfrom", err)
}

// WriteTo writes to w what it reads from the connection, until [io.EOF].
//
// On a fabric, a regular file, a socket, another Conn or a buffer is written
// straight from the memory that was received. Other writers are copied to as package
// net copies to them. On the provider kernel it is [net.TCPConn.WriteTo].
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
	if err == nil || err == io.EOF { //nolint:errorlint // Package net passes on only a bare EOF.
		return err
	}
	if own, ok := errors.AsType[*net.OpError](err); ok && own.Source == net.Addr(c.local) {
		return err
	}
	return &net.OpError{Op: op, Net: c.network, Source: c.local, Addr: c.remote, Err: err}
}

// withoutReadFrom and withoutWriteTo are what a copy shows to the readers and writers that
// it does not know. Each hides one method, so that [io.Copy] does not come back to it, and
// goes on to the other end's own ReadFrom or WriteTo as it does for package net.
type (
	withoutReadFrom struct {
		*Conn
		ReadFrom struct{}
	}
	withoutWriteTo struct {
		*Conn
		WriteTo struct{}
	}
)

// connOf returns nil unless v is one of this package's connections. A program's
// type that embeds one may have its own Read and Write.
func connOf(v any) *Conn {
	switch v := v.(type) {
	case *pooledConn:
		return v.Conn
	case withoutReadFrom:
		return v.Conn
	case withoutWriteTo:
		return v.Conn
	case *Conn:
		if v.ok() {
			return v
		}
	}
	return nil
}

// limitTo leaves r bare if it can, since an [io.LimitedReader] hides its WriteTo.
func limitTo(r io.Reader, limit int64) io.Reader {
	if limit == noLimit {
		return r
	}
	return io.LimitReader(r, limit)
}

// readFrom leaves to unknown the readers that it has no better way for.
func (c *Conn) readFrom(r io.Reader, unknown func(io.Reader) (int64, error)) (n int64, err error) {
	source, limit := r, int64(noLimit)
	limited, isLimited := r.(*io.LimitedReader)
	if isLimited {
		source, limit = limited.R, limited.N
	}
	to, onKernel := c.t.(*kernelConn)
	if from := connOf(source); from != nil {
		n, err = from.writeTo(c, limit)
	} else if onKernel {
		return to.readFrom(r)
	} else if socket := socketOf(source); socket != nil {
		n, err = c.readFromSocket(socket, limit)
	} else if stored := storedBytesOf(source); stored != nil {
		n, err = c.readFromStored(stored, source, limit)
	} else {
		return unknown(r)
	}
	if isLimited {
		limited.N -= n
	}
	return n, err
}

func (c *Conn) readFromUnknown(r io.Reader) (int64, error) {
	// A MultiReader, a NopCloser or a bufio.Reader may have a file inside. That file finds
	// sendfile through a TCP socket's descriptor, and must find ReadFrom here to be as exact.
	if from, ok := r.(io.WriterTo); ok && (packageOf(r) == "io" || packageOf(r) == "bufio") {
		return from.WriteTo(innerReadFrom{c})
	}
	return c.readGeneric(r)
}

func (c *Conn) readGeneric(r io.Reader) (int64, error) { return io.Copy(withoutReadFrom{Conn: c}, r) }

// An innerReadFrom has a ReadFrom that unpacks no further reader, so that no WriteTo can recur through it.
type innerReadFrom struct{ *Conn }

func (c innerReadFrom) ReadFrom(r io.Reader) (int64, error) { return c.readFrom(r, c.readGeneric) }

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
	return io.Copy(w, limitTo(withoutWriteTo{Conn: c}, limit))
}
