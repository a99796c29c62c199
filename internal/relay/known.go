package relay

import (
	"bytes"
	"io"
	"io/fs"
	"reflect"
	"strings"
)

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
	if !ok || PackageOf(v) != "os" {
		return false
	}
	info, err := f.Stat()
	return err == nil && info.Mode().IsRegular()
}

// PackageOf tells the standard library's files and sockets from a program's types
// that embed one. No type assertion can, because io.Copy wraps them in unexported types.
func PackageOf(v any) string {
	t := reflect.TypeOf(v)
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t.PkgPath()
}

// A PromptSink is a writer that writes at once, as a [transport.Sink].
type PromptSink struct{ io.Writer }

// WriteNow implements [transport.Sink].
func (s PromptSink) WriteNow(p []byte) (int, error) { return s.Write(p) }

// AwaitRoom follows only a Write that has taken nothing without saying why.
func (PromptSink) AwaitRoom() error { return io.ErrShortWrite }
