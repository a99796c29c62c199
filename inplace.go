package fabricnet

import (
	"bytes"
	"cmp"
	"io"
	"io/fs"
	"reflect"
	"strings"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// A copy to or from a fabric works in registered memory only with a source or a
// sink that is known not to block. One that can block must be able to wait
// without a buffer, as a socket can.

// storedBytesOf returns nil unless r reads a file or memory. Such a reader waits for
// nobody, never looks at its buffer, and can take back what was read and not written.
func storedBytesOf(r io.Reader) io.ReadSeeker {
	switch r := r.(type) {
	case *bytes.Reader:
		return r
	case *strings.Reader:
		return r
	case *io.SectionReader:
		if outer, _, _ := r.Outer(); readsAtOnce(outer) {
			return r
		}
		return nil
	}
	return fileOf(r)
}

func readsAtOnce(r io.ReaderAt) bool {
	switch r.(type) {
	case *bytes.Reader, *strings.Reader:
		return true
	}
	return isRegularFile(r)
}

func writesAtOnce(w io.Writer) bool {
	switch w.(type) {
	case *bytes.Buffer, *strings.Builder:
		return true
	}
	return w == io.Discard || isRegularFile(w)
}

func isRegularFile(v any) bool {
	f, ok := v.(interface{ Stat() (fs.FileInfo, error) })
	if !ok || packageOf(v) != "os" {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

// packageOf tells the standard library's files and sockets from a program's types
// that embed one. No type assertion can, because io.Copy wraps them in unexported types.
func packageOf(v any) string {
	t := reflect.TypeOf(v)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

// fillFrom writes what one call of read gives, of limit bytes at most.
func (c *Conn) fillFrom(read func([]byte) (int, error), limit int64) (n int, readErr, writeErr error) {
	size := int(min(limit, ring.MaxBuf))
	n, called, writeErr := c.t.(fabricConn).TryReadFrom(size, func(buf []byte) (n int) {
		n, readErr = read(buf)
		return n
	})
	if called {
		return n, readErr, c.wrap("write", writeErr)
	}

	// The connection would block or fail, which it must not if the source has ended.
	const page = 4 << 10
	buf := make([]byte, min(size, page)) // It is held for as long as the peer does not read.
	if n, readErr = read(buf); n > 0 {
		n, writeErr = c.Write(buf[:n])
	}
	return n, readErr, writeErr
}

// readFromStored copies limit bytes at most from r, of which stored is the in-place view. Like
// sendfile, it leaves r just behind the bytes that it reports, so a second call leaves no hole.
func (c *Conn) readFromStored(stored io.ReadSeeker, r io.Reader, limit int64) (total int64, err error) {
	start, err := stored.Seek(0, io.SeekCurrent)
	if err != nil {
		return io.Copy(withoutReadFrom{Conn: c}, limitTo(r, limit))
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
		rest, err = io.Copy(withoutReadFrom{Conn: c}, io.LimitReader(r, limit-total))
		total += rest
	}
	if err != nil {
		_, _ = stored.Seek(start+total, io.SeekStart) // It fails only if the file has been closed.
	}
	return total, err
}

func (c *Conn) readFromSocket(s *socket, limit int64) (total int64, err error) {
	for err == nil && total < limit {
		if err = s.awaitData(); err != nil {
			break
		}
		n, readErr, writeErr := c.fillFrom(s.readNow, limit-total)
		total, err = total+int64(n), cmp.Or(writeErr, readErr)
	}
	return total, notEOF(err)
}

func notEOF(err error) error {
	if err == io.EOF { //nolint:errorlint // Only a bare EOF is the end of the stream.
		return nil
	}
	return err
}

// A sink takes bytes without blocking, and waits without any.
type sink interface {
	// writeNow writes what it can. After it has written nothing, awaitRoom is called.
	writeNow([]byte) (int, error)
	awaitRoom() error
}

// writeInPlace is WriteTo for a sink, of limit bytes at most.
func (c *Conn) writeInPlace(to sink, limit int64) (total int64, err error) {
	var writeErr error
	write := func(data []byte) (n int) {
		n, writeErr = to.writeNow(data[:min(int64(len(data)), limit-total)])
		return n
	}
	for err == nil && total < limit {
		n, readErr := c.ReadFunc(write)
		total, err = total+int64(n), cmp.Or(writeErr, readErr)
		if n == 0 && err == nil {
			err = to.awaitRoom()
		}
	}
	return total, notEOF(err)
}

// A promptSink is a writer that writes at once.
type promptSink struct{ w io.Writer }

func (s promptSink) writeNow(p []byte) (int, error) { return s.w.Write(p) }
func (promptSink) awaitRoom() error                 { return io.ErrShortWrite }

// A connSink is a connection on a fabric.
type connSink struct {
	conn   *Conn
	stream *stream.Stream
}

func (s connSink) writeNow(p []byte) (int, error) {
	n, err := s.stream.WriteNow(p)
	return n, s.conn.wrap("write", err)
}

func (s connSink) awaitRoom() error { return s.conn.wrap("write", s.stream.AwaitRoom()) }
