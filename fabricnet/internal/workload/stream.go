package workload

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/bench"
)

// endMark is the last byte of a stream, and appears nowhere else in it.
const endMark = 0xff

// Stream returns a workload that makes writes of size bytes. A stream is timed until
// the receiver confirms the last byte, so that buffers add nothing to the figure.
func Stream(name, about string, size int) bench.Workload {
	return bench.Workload{Name: name, About: about, Size: size, Unit: bench.Bandwidth, Server: bench.Each(Sink), Client: plainStream}
}

func plainStream(s *bench.Session) (bench.Sample, error) {
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	buf := Payload(s.Size)
	return s.Time(markedStream(c, s.Size, func() error {
		_, err := c.Write(buf)
		return err
	}))
}

// builtStream has the sender build every byte, in the connection's own buffer if it lends one.
func builtStream(s *bench.Session) (bench.Sample, error) {
	c, err := s.Dial()
	if err != nil {
		return bench.Sample{}, err
	}
	// Building is a copy from a block that stays in cache, as an encoder's tables would.
	block := Payload(4 << 10)
	build := func(buf []byte) int {
		for rest := buf; len(rest) > 0; {
			rest = rest[copy(rest, block):]
		}
		return len(buf)
	}
	buf := make([]byte, min(s.Size, 128<<10))
	write := func(n int) (int, error) { return c.Write(buf[:build(buf[:min(n, len(buf))])]) }
	if lender, ok := c.(*fabricnet.Conn); ok {
		write = func(n int) (int, error) { return lender.WriteFunc(n, build) }
	}
	return s.Time(markedStream(c, s.Size, func() error {
		for left := s.Size; left > 0; {
			n, err := write(left)
			if err != nil {
				return err
			}
			left -= n
		}
		return nil
	}))
}

// markedStream returns a load that calls write, which sends size bytes, and then sends endMark.
func markedStream(c net.Conn, size int, write func() error) bench.Load {
	return func(d time.Duration) (bench.Sample, error) {
		return timeStream(c, d, size, write, func() (int, error) { return c.Write([]byte{endMark}) })
	}
}

// timeStream calls write for d, and then end, which returns the bytes that it has added.
func timeStream(c net.Conn, d time.Duration, size int, write func() error, end func() (int, error)) (bench.Sample, error) {
	// Reading the clock costs about as much as a small write.
	batch := min(max(64<<10/size, 1), 256)
	writes, start := 0, time.Now()
	for ; writes == 0 || time.Since(start) < d; writes += batch {
		for range batch {
			if err := write(); err != nil {
				return bench.Sample{}, err
			}
		}
	}
	extra, err := end()
	if err != nil {
		return bench.Sample{}, err
	}
	var got int64
	if err := binary.Read(c, binary.BigEndian, &got); err != nil {
		return bench.Sample{}, err
	}
	if sent := int64(writes)*int64(size) + int64(extra); got != sent {
		return bench.Sample{}, fmt.Errorf("sent %d bytes, but the server read %d", sent, got)
	}
	return bench.Sample{Ops: writes, Elapsed: time.Since(start)}, nil
}

// fileStream sends a file over and over with io.Copy, on a connection for each run.
func fileStream(s *bench.Session) (bench.Sample, error) {
	f, err := os.CreateTemp("", "fabricnet")
	if err != nil {
		return bench.Sample{}, err
	}
	s.Hold(tempFile{f})
	if _, err := f.Write(Payload(s.Size)); err != nil {
		return bench.Sample{}, err
	}
	return s.Time(func(d time.Duration) (bench.Sample, error) {
		c, err := s.Dial()
		if err != nil {
			return bench.Sample{}, err
		}
		return timeStream(c, d, s.Size, func() error {
			if _, err := f.Seek(0, io.SeekStart); err != nil {
				return err
			}
			_, err := io.Copy(c, f)
			return err
		}, func() (int, error) { return 0, c.(interface{ CloseWrite() error }).CloseWrite() })
	})
}

type tempFile struct{ *os.File }

func (f tempFile) Close() error { return errors.Join(f.File.Close(), os.Remove(f.Name())) }

// drain discards one stream with io.Copy, and answers its end with its length.
func drain(c net.Conn, _ int) {
	var n int64
	var err error
	if _, lends := c.(*fabricnet.Conn); lends {
		n, err = io.Copy(io.Discard, c)
	} else { // io.Discard would read a socket 8 KiB at a time.
		n, err = io.CopyBuffer(struct{ io.Writer }{io.Discard}, struct{ io.Reader }{c}, make([]byte, 256<<10))
	}
	if err == nil {
		_ = binary.Write(c, binary.BigEndian, n)
	}
}

// Sink discards streams, and answers the end of each with its length.
func Sink(c net.Conn, size int) {
	buf := make([]byte, min(max(size, 64<<10), 1<<20))
	var total uint64
	for {
		n, err := io.ReadAtLeast(c, buf, 1)
		if err != nil {
			return
		}
		total += uint64(n)
		if buf[n-1] == endMark {
			if err := binary.Write(c, binary.BigEndian, total); err != nil {
				return
			}
			total = 0
		}
	}
}

// scan is Sink for a receiver that looks at every byte, in the connection's own
// buffer if it lends one.
func scan(c net.Conn, size int) {
	var total uint64
	ended := false
	look := func(data []byte) int {
		total += uint64(len(data))
		ended = bytes.IndexByte(data, endMark) >= 0
		return len(data)
	}
	buf := make([]byte, min(size, 256<<10))
	read := func() (int, error) {
		n, err := c.Read(buf)
		return look(buf[:n]), err
	}
	if lender, ok := c.(*fabricnet.Conn); ok {
		read = func() (int, error) { return lender.ReadFunc(look) }
	}
	for {
		if _, err := read(); err != nil {
			return
		}
		if ended {
			if err := binary.Write(c, binary.BigEndian, total); err != nil {
				return
			}
			total = 0
		}
	}
}

// Payload returns a message that was written to on every page. Untouched pages
// would all be the kernel's one zero page, which is unfairly quick to copy from.
func Payload(size int) []byte {
	p := make([]byte, size)
	for i := range p {
		p[i] = byte(i % endMark)
	}
	return p
}
