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

	"github.com/fabricnet/fabricnet"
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

// lingerTime is how long a peer that has closed gets to have its last bytes passed on.
// The other peer may never take them, if it is blocked in a write of its own.
const lingerTime = time.Second

// relay copies both ways until both have ended, and closes a and b.
// If either breaks or ctx ends, it resets both. It is no error that a peer which
// has closed takes nothing more.
func relay(ctx context.Context, a, b duplex) error {
	// A splice between two sockets can swallow the error of a reset, and leave only EPIPE and EOF.
	if isSocket(a) && isSocket(b) {
		a = struct{ duplex }{a}
	}
	left, right := &side{conn: a}, &side{conn: b}
	done := make(chan error, 2)
	go func() { done <- left.passTo(right) }()
	go func() { done <- right.passTo(left) }()

	if err := awaitBoth(ctx, done); err != nil {
		reset(a)
		reset(b)
		return err
	}
	return errors.Join(a.Close(), b.Close())
}

func isSocket(c duplex) bool {
	info, ok := fabricnet.InfoOf(c)
	return !ok || info.Provider == "kernel"
}

// awaitBoth returns early if one of a relay's two directions breaks.
func awaitBoth(ctx context.Context, done <-chan error) error {
	var lingered <-chan time.Time
	var undelivered error
	for range 2 {
		select {
		case err := <-done:
			if peerLeft(err) {
				lingered, undelivered = time.After(lingerTime), err
			} else if err != nil {
				return err
			}
		case <-lingered:
			return undelivered
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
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
	if err := s.settle(other); err != nil && !peerLeft(err) {
		return err
	}
	if err := other.conn.CloseWrite(); !peerLeft(err) {
		return err
	}
	return nil // Nothing is left to deliver, so the other direction may take its time.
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
