package fabricnet

import (
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/relay"
	"github.com/fabricnet/fabricnet/internal/transport"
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
	n, handled, err := c.readFromKnown(r)
	if !handled {
		n, err = c.readFromUnknown(r)
	}
	return n, c.wrapCopy("readfrom", err)
}

func (c *Conn) readFromKnown(r io.Reader) (n int64, handled bool, err error) {
	source, limit, took := transport.Unlimit(r)
	from := connOf(source)
	if from == nil {
		return c.t.CopyFrom(r)
	}
	n, err = from.t.RelayTo(c.t, limit)
	runtime.KeepAlive(from)
	took(n)
	return n, true, err
}

func (c *Conn) readFromUnknown(r io.Reader) (int64, error) {
	// A MultiReader, a NopCloser or a bufio.Reader may have a file inside. That file finds
	// sendfile through a TCP socket's descriptor, and must find ReadFrom here to be as exact.
	if from, ok := r.(io.WriterTo); ok && (relay.PackageOf(r) == "io" || relay.PackageOf(r) == "bufio") {
		return from.WriteTo(innerReadFrom{c})
	}
	return io.Copy(withoutReadFrom{Conn: c}, r)
}

// An innerReadFrom has a ReadFrom that unpacks no further reader, so that no WriteTo can recur through it.
type innerReadFrom struct{ *Conn }

func (c innerReadFrom) ReadFrom(r io.Reader) (int64, error) {
	if n, handled, err := c.readFromKnown(r); handled {
		return n, err
	}
	return io.Copy(withoutReadFrom{Conn: c.Conn}, r)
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
	n, err := c.writeTo(w)
	return n, c.wrapCopy("writeto", err)
}

func (c *Conn) writeTo(w io.Writer) (int64, error) {
	if to := connOf(w); to != nil {
		defer runtime.KeepAlive(to)
		return c.t.RelayTo(to.t, transport.NoLimit)
	}
	if n, handled, err := c.t.CopyTo(w); handled {
		return n, err
	}
	return io.Copy(w, withoutWriteTo{Conn: c})
}

// wrapCopy is wrap for a copy, whose error may be the other end's. It leaves alone one that names this connection already.
func (c *Conn) wrapCopy(op string, err error) error {
	runtime.KeepAlive(c)
	if err == nil || err == io.EOF { //nolint:errorlint // Package net passes on only a bare EOF.
		return err
	}
	if own, ok := errors.AsType[*net.OpError](err); ok && own.Source == net.Addr(c.label.Local) {
		return err
	}
	return &net.OpError{Op: op, Net: c.label.Network, Source: c.label.Local, Addr: c.label.Remote, Err: err}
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

// WriteFunc lends fill a buffer of up to max bytes, and writes the first n of
// them, where n is what fill returns. On a fabric the buffer is the memory that
// is sent, so a message built there is not copied.
//
// The buffer has max bytes if that is 64 KiB or less, and otherwise 64 KiB at
// least. It holds no other connection's bytes, and must not be used after fill
// returns. fill should not block, and must not write to c, but it may close c.
//
// WriteFunc waits and fails as Write does, before or after it calls fill once.
// It does not call fill if max is 0, and writes nothing if fill panics.
func (c *Conn) WriteFunc(max int, fill func(buf []byte) int) (int, error) {
	if !c.ok() || fill == nil {
		return 0, syscall.EINVAL
	}
	if max < 0 {
		return 0, c.wrap("write", fmt.Errorf("WriteFunc needs a size of 0 or more, not %d: %w", max, syscall.EINVAL))
	}
	n, err := c.t.WriteFunc(max, fill)
	return n, c.wrap("write", err)
}

// ReadFunc waits as Read does, and lends use some of the bytes that have arrived:
// one at least. It takes as read the first n, where n is what use returns. On a
// fabric they lie where they were received, so a message parsed there is not copied.
//
// The next call gets the bytes that use has left, and maybe no more. So use has
// to take the start of a message that is cut short, and keep it elsewhere. On the
// provider kernel those bytes have left the socket: a peek at its descriptor does
// not see them, and they do not make Close reset the connection.
//
// The bytes must not be used after use returns. use should not block, and must not
// read from c, but it may close c. Nothing is read if use panics.
func (c *Conn) ReadFunc(use func(data []byte) int) (int, error) {
	if !c.ok() || use == nil {
		return 0, syscall.EINVAL
	}
	n, err := c.t.ReadFunc(use)
	return n, c.wrap("read", err)
}

// WriteBuffers writes all of bufs, as one Write would if they were joined. No
// other write comes between them. Like [net.Buffers.WriteTo], it removes from
// bufs what it has written.
func (c *Conn) WriteBuffers(bufs *net.Buffers) (int64, error) {
	if !c.ok() || bufs == nil {
		return 0, syscall.EINVAL
	}
	n, err := c.t.WriteBuffers(bufs)
	return n, c.wrap("write", err)
}
