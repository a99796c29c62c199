package kernel

import (
	"io"

	"github.com/fabricnet/fabricnet/internal/relay"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// These methods leave copies to package net, which has sendfile and splice if it sees the sockets themselves.

func (c *conn) CopyFrom(r io.Reader) (n int64, handled bool, err error) {
	defer c.meter.beginCopy()()
	n, err = c.ReadFrom(r)
	c.meter.addWritten(n)
	return n, true, err
}

func (c *conn) CopyTo(w io.Writer) (n int64, handled bool, err error) {
	n, err = c.copyWith(func(r io.Reader) (int64, error) { return io.Copy(w, r) }, transport.NoLimit)
	return n, true, err
}

func (c *conn) RelayTo(to transport.Conn, limit int64) (int64, error) {
	return c.copyWith(func(r io.Reader) (int64, error) {
		n, handled, err := to.CopyFrom(r)
		if !handled {
			return io.Copy(writer{to}, r)
		}
		return n, err
	}, limit)
}

// copyWith gives copyAll the connection's bytes, up to limit.
func (c *conn) copyWith(copyAll func(io.Reader) (int64, error), limit int64) (total int64, err error) {
	if left := min(c.leftCount.Load(), limit); left > 0 { // These bytes have left the socket, so only Read has them.
		if total, err = copyAll(io.LimitReader(struct{ io.Reader }{c}, left)); err != nil {
			return total, err
		}
		if limit != transport.NoLimit {
			limit -= total
		}
	}
	defer c.meter.beginCopy()()
	n, err := copyAll(transport.Limit(c.Socket, limit))
	c.meter.addRead(n)
	return total + n, err
}

// A writer shows [io.Copy] nothing of a connection but Write.
type writer struct{ to transport.Conn }

func (w writer) Write(p []byte) (int, error) {
	n, err := w.to.Write(p)
	return n, w.to.Label().Wrap("write", err)
}

func (c *conn) Sink() transport.Sink {
	if socket := relay.SocketOf(c.Socket); socket != nil {
		return countedSink{socket, &c.meter}
	}
	return relay.PromptSink{Writer: writer{c}} // A simulated socket has no descriptor to wait on.
}

type countedSink struct {
	transport.Sink
	meter *meter
}

func (s countedSink) WriteNow(p []byte) (int, error) {
	n, err := s.Sink.WriteNow(p)
	s.meter.addWritten(int64(n))
	return n, err
}
