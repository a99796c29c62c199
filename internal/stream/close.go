package stream

import (
	"context"
	"net"
	"runtime/trace"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// closer is the state of Close.
type closer struct {
	closed       atomic.Bool // It is written under the shard's lock.
	linger       int
	closeTimeout time.Duration
	unread       bool // Close found data that nobody had read.
	closeWaiter  progress.Waiter

	giveUpAt  progress.Time
	delivered uint64 // the link's Progress, when last looked at
}

// closingFlags returns the flags that belong on the frame with the last byte.
func (s *Stream) closingFlags() uint8 {
	switch {
	case s.unread:
		return s.sentFlags&wire.FlagFin | wire.FlagReset
	case s.closed.Load():
		return wire.FlagFin | wire.FlagClosed
	case s.shutWrite:
		return wire.FlagFin
	}
	return 0
}

// shutdownError is what Linux says to shutdown on a connection that has ended.
func (s *Stream) shutdownError() error {
	switch {
	case s.closed.Load():
		return net.ErrClosed
	case s.err != nil && !s.peerGone(), s.bounced && s.peerGone(), s.shutWrite && s.peerFinished:
		return syscallError("shutdown", syscall.ENOTCONN)
	}
	return nil
}

// CloseRead makes Read return io.EOF, and discards what the peer writes.
func (s *Stream) CloseRead() error {
	s.shard.Lock()
	defer s.shard.Unlock()
	if err := s.shutdownError(); err != nil {
		return err
	}
	s.shutRead = true
	s.inbox.clear()
	s.raiseLimit()
	s.shard.Wake(&s.reading.waiter)
	return nil
}

// CloseWrite sends FIN after what has been written.
func (s *Stream) CloseWrite() error {
	s.shard.Lock()
	defer s.shard.Unlock()
	if err := s.shutdownError(); err != nil {
		return err
	}
	s.finishWriting()
	return nil
}

func (s *Stream) finishWriting() {
	s.shutWrite, s.held = true, false
	s.shard.Wake(&s.writing.waiter)
	s.expectAck()
	s.link.Ready()
}

// SetLinger sets how Close treats undelivered data, as net.TCPConn's does.
func (s *Stream) SetLinger(sec int) error {
	s.shard.Lock()
	defer s.shard.Unlock()
	if s.closed.Load() {
		return net.ErrClosed
	}
	s.linger = min(sec, 1<<30)
	return nil
}

// Close closes the stream, and waits while its last bytes make their way to
// the peer's process.
func (s *Stream) Close() error {
	s.shard.Lock()
	defer s.shard.Unlock()
	if !s.beginClose() {
		return net.ErrClosed
	}
	if s.err == nil {
		s.awaitDelivery()
	}
	return nil
}

// Abandon is Close without the wait.
func (s *Stream) Abandon() {
	s.shard.Lock()
	defer s.shard.Unlock()
	s.beginClose()
}

func (s *Stream) beginClose() bool {
	if s.closed.Swap(true) {
		return false
	}
	s.link.Release()
	// As on Linux, the peer learns that not all it wrote was read.
	s.unread = s.inbox.len > 0
	s.shutRead = true
	s.inbox.clear()
	s.wakeAll()
	if s.err != nil || s.peerClosed || s.linger == 0 {
		s.finish()
		return true
	}
	s.finishWriting()
	s.progressed()
	s.extendClose(s.shard.Now())
	return true
}

// finish drops the link of a closed stream.
func (s *Stream) finish() { s.fail(net.ErrClosed) }

func (s *Stream) onPeerClosed() {
	s.peerClosed = true
	// Bytes on their way would have drawn a reset from a TCP peer.
	s.bounced = s.outbox.len > 0
	s.dropOutbox()
	s.held = false
	s.wakeAll()
	if s.closed.Load() {
		s.finish()
	}
}

func (s *Stream) awaitDelivery() {
	if trace.IsEnabled() {
		defer trace.StartRegion(context.Background(), "fabricnet.close").End()
	}
	start, link := s.shard.Now(), s.link.Status()
	patience := time.Duration(s.linger) * time.Second
	if s.linger < 0 {
		patience = stalls.patience(start, link.Peer, link.Heard)
	}
	for since := start; s.err == nil; {
		now := s.shard.Now()
		if s.progressed() {
			since, patience = now, max(patience, closePatience)
		}
		if now >= since+patience {
			stalls.record(start, now, link.Peer)
			return
		}
		// Progress wakes nobody, so look for it a few times. It does not poll: a
		// goroutine that is closing would keep its P from those of the next connection.
		s.shard.Wait(&s.closeWaiter, min(since+patience, now+closePatience/8), nil)
		s.shard.Lock()
	}
}

// progressed reports whether delivery has got further since the last call.
func (s *Stream) progressed() bool {
	was := s.delivered
	s.delivered = max(was, s.link.Status().Progress)
	return s.delivered > was
}

func (s *Stream) extendClose(now progress.Time) {
	s.giveUpAt = now + max(s.closeTimeout, time.Duration(s.linger)*time.Second)
	s.link.Schedule(s.giveUpAt - now)
}

// tickClose bounds the delivery that goes on after Close has returned.
func (s *Stream) tickClose(now progress.Time) {
	switch {
	case !s.closed.Load() || s.err != nil:
	case now < s.giveUpAt:
		s.link.Schedule(s.giveUpAt - now)
	case s.progressed():
		s.extendClose(now)
	default:
		s.broke(syscall.ETIMEDOUT)
		s.finish()
	}
}
