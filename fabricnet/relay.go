package main

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"runtime"
	"sync"
	"syscall"
	"time"
)

// A duplex is a *net.TCPConn or a *fabricnet.Conn.
type duplex interface {
	net.Conn
	CloseRead() error
	CloseWrite() error
	SetLinger(sec int) error
}

// reset ends c so that its peer sees an error, and not EOF.
func reset(c duplex) {
	_ = c.SetLinger(0) // Both fail only if c has ended already.
	_ = c.Close()
}

// relay copies both ways until both have ended, and closes a and b.
// If either breaks or ctx ends, it resets both. It is no error that a peer which
// has closed takes nothing more.
func relay(ctx context.Context, a, b duplex) error {
	left, right := &side{conn: a}, &side{conn: b}
	done := make(chan error, 2)
	go func() { done <- left.passTo(right) }()
	go func() { done <- right.passTo(left) }()

	for running := 1; running >= 0; running-- {
		var err error
		select {
		case err = <-done:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err == nil {
			continue
		}
		reset(a)
		reset(b)
		var other error
		if peerLeft(err) && running > 0 {
			other = <-done
		}
		return worthTelling(err, other)
	}
	return errors.Join(a.Close(), b.Close())
}

// worthTelling takes the error that has ended one copy, and the outcome of the other.
func worthTelling(first, other error) error {
	switch {
	case !peerLeft(first), errors.Is(other, net.ErrClosed): // In the latter case, data may have been cut off.
		return first
	case peerLeft(other):
		return nil
	}
	return other
}

// peerLeft reports whether a write or a shutdown has failed for a peer that had
// closed in good order, or whose reset another call has reported.
func peerLeft(err error) bool {
	return errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ENOTCONN)
}

// A side is one of a relay's connections.
//
// A kernel socket reports a reset to one call only. If a write takes it, the read
// finds EOF, which must not be passed on as the end of a whole stream.
type side struct {
	conn duplex

	mu      sync.Mutex // held during each copy to conn
	copyErr error
}

func (s *side) passTo(other *side) error {
	if err := other.copyFrom(s); err != nil {
		return err
	}
	if err := s.settle(other); err != nil {
		return err
	}
	return other.conn.CloseWrite()
}

// copyFrom gives io.Copy the connections themselves, so that it needs no buffer
// between them. It carries on where settle interrupted it.
func (s *side) copyFrom(source *side) error {
	for {
		s.mu.Lock()
		_, err := io.Copy(s.conn, source.conn)
		interrupted := errors.Is(err, os.ErrDeadlineExceeded)
		if !interrupted {
			s.copyErr = err
		}
		s.mu.Unlock()
		if !interrupted {
			return err
		}
	}
}

// settle returns the error of the copy to s so far, if s has ended both ways.
// That copy cannot be blocked on s then, and is interrupted if it waits for its source.
func (s *side) settle(source *side) error {
	// Linux refuses a shutdown on such a connection. Other systems do after any EOF.
	if runtime.GOOS != "linux" || s.conn.CloseRead() == nil {
		return nil
	}
	if err := source.conn.SetReadDeadline(time.Unix(1, 0)); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return errors.Join(s.copyErr, source.conn.SetReadDeadline(time.Time{}))
}
