package fabricnet

import (
	"fmt"
	"net"
	"syscall"
)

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
