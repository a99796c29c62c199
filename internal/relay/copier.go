// Package relay copies to and from a fabric's streams in registered memory.
//
// Other connections may be waiting for that memory. So it is shown only to a source or a sink that
// is known not to block, or that can wait without a buffer, as a socket can.
package relay

import (
	"cmp"
	"io"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// A Copier is the [transport.Copier] of a stream.
type Copier struct {
	stream *stream.Stream
	label  *transport.Label
}

// NewCopier returns the copier of the stream that has the label.
func NewCopier(s *stream.Stream, label *transport.Label) Copier { return Copier{s, label} }

// CopyFrom implements [transport.Copier].
func (c Copier) CopyFrom(r io.Reader) (n int64, handled bool, err error) {
	source, limit, took := transport.Unlimit(r)
	if socket := SocketOf(source); socket != nil {
		n, err = c.copyFromSocket(socket, limit)
		handled = true
	} else if stored := storedBytesOf(source); stored != nil {
		n, handled, err = c.copyFromStored(stored, source, limit)
	}
	took(n)
	return n, handled, err
}

// fillFrom writes what one call of read gives, of limit bytes at most.
func (c Copier) fillFrom(read func([]byte) (int, error), limit int64) (n int, readErr, writeErr error) {
	size := int(min(limit, ring.MaxBuf))
	n, called, writeErr := c.stream.TryReadFrom(size, func(buf []byte) (n int) {
		n, readErr = read(buf)
		return n
	})
	if called {
		return n, readErr, c.label.Wrap("write", writeErr)
	}

	// The stream would block or fail, which it must not if the source has ended.
	const page = 4 << 10
	buf := make([]byte, min(size, page)) // The buffer is held for as long as the peer does not read.
	if n, readErr = read(buf); n > 0 {
		n, writeErr = streamSink(c).Write(buf[:n])
	}
	return n, readErr, writeErr
}

// copyFromStored copies limit bytes at most from r, of which stored is the in-place view. Like
// sendfile, it leaves r just behind the bytes that it reports, so a second call leaves no hole.
func (c Copier) copyFromStored(stored io.ReadSeeker, r io.Reader, limit int64) (total int64, handled bool, err error) {
	start, seekErr := stored.Seek(0, io.SeekCurrent)
	if seekErr != nil {
		return 0, false, nil
	}
	var readErr error
	for err == nil && readErr == nil && total < limit {
		var n int
		n, readErr, err = c.fillFrom(stored.Read, limit-total)
		total += int64(n)
	}
	// The source's own Read may do better: O_DIRECT, for one, needs a buffer that starts on a page.
	// If it fails too, it words the error.
	if err == nil && notEOF(readErr) != nil {
		var rest int64
		rest, err = io.Copy(streamSink(c), io.LimitReader(r, limit-total))
		total += rest
	}
	if err != nil {
		_, _ = stored.Seek(start+total, io.SeekStart) // The seek fails only if the file has been closed.
	}
	return total, true, err
}

func (c Copier) copyFromSocket(s *Socket, limit int64) (total int64, err error) {
	for err == nil && total < limit {
		if err = s.AwaitData(); err != nil {
			break
		}
		n, readErr, writeErr := c.fillFrom(s.readNow, limit-total)
		total, err = total+int64(n), cmp.Or(writeErr, readErr)
	}
	return total, notEOF(err)
}

// CopyTo implements [transport.Copier].
func (c Copier) CopyTo(w io.Writer) (n int64, handled bool, err error) {
	if socket := SocketOf(w); socket != nil {
		n, err = c.copyToSink(socket, transport.NoLimit)
		return n, true, err
	}
	if writesAtOnce(w) {
		n, err = c.copyToSink(PromptSink{w}, transport.NoLimit)
		return n, true, err
	}
	return 0, false, nil
}

// RelayTo implements [transport.Copier].
func (c Copier) RelayTo(to transport.Conn, limit int64) (int64, error) {
	return c.copyToSink(to.Sink(), limit)
}

func (c Copier) copyToSink(to transport.Sink, limit int64) (total int64, err error) {
	var writeErr error
	write := func(data []byte) (n int) {
		n, writeErr = to.WriteNow(data[:min(int64(len(data)), limit-total)])
		return n
	}
	for err == nil && total < limit {
		n, readErr := c.stream.ReadFunc(write)
		total, err = total+int64(n), cmp.Or(writeErr, c.label.Wrap("read", readErr))
		if n == 0 && err == nil {
			err = to.AwaitRoom()
		}
	}
	return total, notEOF(err)
}

func notEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is the end of the stream.
		return nil
	}
	return err
}

// Sink implements [transport.Copier].
func (c Copier) Sink() transport.Sink { return streamSink(c) }

// A streamSink is a stream whose errors have its addresses.
type streamSink Copier

func (s streamSink) Write(p []byte) (int, error) {
	n, err := s.stream.Write(p)
	return n, s.label.Wrap("write", err)
}

func (s streamSink) WriteNow(p []byte) (int, error) {
	n, err := s.stream.WriteNow(p)
	return n, s.label.Wrap("write", err)
}

func (s streamSink) AwaitRoom() error { return s.label.Wrap("write", s.stream.AwaitRoom()) }
