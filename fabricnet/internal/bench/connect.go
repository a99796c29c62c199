package bench

import (
	"fmt"
	"io"
	"os"
	"time"
)

const (
	dialPeriod = 150 * time.Millisecond
	// spareFiles leaves the dials descriptors of their own.
	spareFiles = 256
)

// connect dials, makes a round trip and closes. It waits for the server to
// close first, so that TIME_WAIT holds none of this host's ephemeral ports.
func (s *session) connect() error {
	c, err := s.dial()
	if err != nil {
		return err
	}
	defer s.conns.release(c)
	if err := roundTrip(c, s.spec)(); err != nil {
		return err
	}
	if _, err := c.Read(make([]byte, 1)); err != io.EOF { //nolint:errorlint // EOF is bare.
		return fmt.Errorf("want EOF after the reply, got %w", err)
	}
	return nil
}

// connects has each of several goroutines connect up to limit times.
func connects(goroutines, limit int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		return repeat(goroutines, limit, func() (func() error, error) { return s.connect, nil })
	}
}

// pacedConnects pauses before each dial, and so also pays for whatever the
// transport tears down meanwhile. The process has that many other files open.
func pacedConnects(files int) func(*session) (load, error) {
	return func(s *session) (load, error) {
		if files > 0 {
			var spare connSet
			defer spare.close()
			err := openFiles(&s.conns, files)
			if err == nil {
				err = openFiles(&spare, spareFiles)
			}
			if err != nil {
				return nil, shortfall(fmt.Sprintf("%d more files must fit under 'ulimit -n' (%v)", files+spareFiles, err))
			}
		}
		return pace(dialPeriod, s.connect), nil
	}
}

func openFiles(set *connSet, n int) error {
	for range n {
		f, err := os.Open(os.DevNull)
		if err != nil {
			return err
		}
		set.add(f)
	}
	return nil
}
