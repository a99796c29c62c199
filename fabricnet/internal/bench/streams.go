package bench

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
)

// A stream is timed until the receiver confirms the last byte, so that buffers
// add nothing to the figure.

func stream(s *session) (load, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	buf := payload(s.Size)
	return markedStream(c, s.Size, func() error {
		_, err := c.Write(buf)
		return err
	}), nil
}

// builtStream has the sender build every byte, in the connection's own buffer if it lends one.
func builtStream(s *session) (load, error) {
	c, err := s.dial()
	if err != nil {
		return nil, err
	}
	// Building is a copy from a block that stays in cache, as an encoder's tables would.
	block := payload(4 << 10)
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
	return markedStream(c, s.Size, func() error {
		for left := s.Size; left > 0; {
			n, err := write(left)
			if err != nil {
				return err
			}
			left -= n
		}
		return nil
	}), nil
}

// markedStream returns a load that calls write, which sends size bytes, and then sends endMark.
func markedStream(c net.Conn, size int, write func() error) load {
	return func(d time.Duration) (sample, error) {
		return timeStream(c, d, size, write, func() (int, error) { return c.Write([]byte{endMark}) })
	}
}

// timeStream calls write for d, and then end, which returns the bytes that it has added.
func timeStream(c net.Conn, d time.Duration, size int, write func() error, end func() (int, error)) (sample, error) {
	// Reading the clock costs about as much as a small write.
	batch := min(max(64<<10/size, 1), 256)
	writes, start := 0, time.Now()
	for ; writes == 0 || time.Since(start) < d; writes += batch {
		for range batch {
			if err := write(); err != nil {
				return sample{}, err
			}
		}
	}
	extra, err := end()
	if err != nil {
		return sample{}, err
	}
	var got int64
	if err := binary.Read(c, binary.BigEndian, &got); err != nil {
		return sample{}, err
	}
	if sent := int64(writes)*int64(size) + int64(extra); got != sent {
		return sample{}, fmt.Errorf("sent %d bytes, but the server read %d", sent, got)
	}
	return sample{ops: writes, elapsed: time.Since(start)}, nil
}

// fileStream sends a file over and over with io.Copy, on a connection for each run.
func fileStream(s *session) (load, error) {
	f, err := os.CreateTemp("", "fabricnet")
	if err != nil {
		return nil, err
	}
	s.conns.add(tempFile{f})
	if _, err := f.Write(payload(s.Size)); err != nil {
		return nil, err
	}
	return func(d time.Duration) (sample, error) {
		c, err := s.dial()
		if err != nil {
			return sample{}, err
		}
		return timeStream(c, d, s.Size, func() error {
			if _, err := f.Seek(0, io.SeekStart); err != nil {
				return err
			}
			_, err := io.Copy(c, f)
			return err
		}, func() (int, error) { return 0, c.(interface{ CloseWrite() error }).CloseWrite() })
	}, nil
}

type tempFile struct{ *os.File }

func (f tempFile) Close() error { return errors.Join(f.File.Close(), os.Remove(f.Name())) }

// drain discards one stream with io.Copy, and answers its end with its length.
func drain(c net.Conn, _ spec) {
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

// scan is sink for a receiver that looks at every byte, in the connection's own
// buffer if it lends one.
func scan(c net.Conn, sp spec) {
	var total uint64
	ended := false
	look := func(data []byte) int {
		total += uint64(len(data))
		ended = bytes.IndexByte(data, endMark) >= 0
		return len(data)
	}
	buf := make([]byte, min(sp.Size, 256<<10))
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
