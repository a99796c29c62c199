package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"runtime"
	"sync"
	"syscall"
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
type side struct {
	conn duplex

	mu         sync.Mutex
	halfClosed bool // All that it was to get has been written.
}

// passTo gives io.Copy the connections themselves, so that it needs no buffer between them.
func (s *side) passTo(other *side) error {
	if _, err := io.Copy(other.conn, s.conn); err != nil {
		return err
	}
	if err := s.checkEOF(); err != nil {
		return err
	}
	other.mu.Lock()
	defer other.mu.Unlock()
	other.halfClosed = true
	return other.conn.CloseWrite()
}

// checkEOF returns an error if the EOF that s has read was really a reset.
//
// A kernel socket reports a reset to one call only. If a write takes it, the
// read finds EOF, which must not be passed on as the end of a whole stream.
// Linux then refuses a shutdown, where other systems do after any EOF.
func (s *side) checkEOF() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.halfClosed || runtime.GOOS != "linux" {
		return nil
	}
	if s.conn.CloseRead() != nil {
		return fmt.Errorf("%v: %w", s.conn.RemoteAddr(), syscall.ECONNRESET)
	}
	return nil
}
