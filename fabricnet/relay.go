package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"time"
)

// A duplex is a *net.TCPConn or a *fabricnet.Conn.
type duplex interface {
	net.Conn
	CloseWrite() error
	SetLinger(sec int) error
}

// reset ends c so that its peer sees an error, and not EOF.
func reset(c duplex) {
	_ = c.SetLinger(0) // Both fail only if c has ended already.
	_ = c.Close()
}

// relay copies both ways until both have ended, and closes a and b.
// If either breaks or ctx ends, it resets both.
func relay(ctx context.Context, a, b duplex) error {
	left, right := &side{conn: a}, &side{conn: b}
	done := make(chan error, 2)
	go func() { done <- left.passTo(right) }()
	go func() { done <- right.passTo(left) }()

	for range 2 {
		var err error
		select {
		case err = <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			reset(a)
			reset(b)
			return err
		}
	}
	return errors.Join(a.Close(), b.Close())
}

// A side is one of a relay's connections.
//
// A kernel socket reports a reset to one call only. If a Write takes it, Read
// finds EOF, which must not be passed on as the end of a whole stream.
type side struct {
	conn duplex

	mu       sync.Mutex // held during each write
	writeErr error
}

func (s *side) passTo(other *side) error {
	if _, err := io.Copy(other, s.conn); err != nil {
		return err
	}
	if err := s.settle(); err != nil {
		return err
	}
	return other.conn.CloseWrite()
}

// settle returns the error of any Write so far. It interrupts one that is
// blocked, which may be waiting for the very half-close that is to be passed on.
func (s *side) settle() error {
	if err := s.conn.SetWriteDeadline(time.Unix(1, 0)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.writeErr, s.conn.SetWriteDeadline(time.Time{}))
}

// Write carries on where settle interrupted it.
func (s *side) Write(p []byte) (written int, err error) {
	for {
		s.mu.Lock()
		n, err := s.conn.Write(p[written:])
		interrupted := errors.Is(err, os.ErrDeadlineExceeded)
		if !interrupted {
			s.writeErr = err
		}
		s.mu.Unlock()
		written += n
		if !interrupted {
			return written, err
		}
	}
}
