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
	closed      atomic.Bool // It is written under the shard's lock.
	linger      int
	unread      bool // Close found data that nobody had read.
	closeWaiter progress.Waiter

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
	s.settleWindow()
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

// Close closes the stream, and waits until its last bytes no longer depend on this process.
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

// Discarded implements [ep.Stream].
func (s *Stream) Discarded() {
	s.linger = 0
	s.beginClose()
}

func (s *Stream) beginClose() bool {
	if s.closed.Swap(true) {
		return false
	}
	s.link.Release()
	// As on Linux, the peer learns that not all it wrote was read.
	s.unread = s.inbox.len > 0
	s.cutShort = s.cutShort || s.inTurn
	s.shutRead = true
	s.inbox.clear()
	s.settleWindow()
	s.shared.pressure.remove(s)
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
		patience = s.shared.stalls.patience(start, link.Peer, link.Answered)
	}
	for since, now := start, start; ; now = s.shard.Now() {
		s.link.Hurry(now - since)
		if s.err != nil || s.link.Delivered(now-since) {
			return
		}
		if s.progressed() {
			since, patience = now, max(patience, closePatience)
		}
		giveUp := since + patience
		if patience == closePatience && s.linger < 0 && !s.cutShort {
			giveUp = max(giveUp, min(s.vouchedUntil(now-since), since+busyPatience))
		}
		if now >= giveUp {
			s.shared.stalls.record(start, now, link.Peer)
			return
		}
		// Progress wakes nobody, so look for it now and then. It does not poll: a
		// goroutine that is closing would keep its P from those of the next connection.
		look := min(max((now-start)/4, firstLook), lastLook)
		s.shard.Wait(&s.closeWaiter, min(giveUp, now+look), nil)
		s.shard.Lock()
	}
}

// vouchedUntil returns until when the peer counts as merely busy, after so long
// a wait for it. Its host answers for a process that does not get to run.
func (s *Stream) vouchedUntil(waited time.Duration) progress.Time {
	if waited >= lastLook {
		s.link.Probe()
	}
	return s.link.Status().Heard + hostPatience
}

// Dispatched implements [ep.Stream].
func (s *Stream) Dispatched(safe bool) {
	s.shard.Wake(&s.closeWaiter)
	if safe {
		s.finish()
	}
}

// progressed reports whether delivery has got further since the last call.
func (s *Stream) progressed() bool {
	was := s.delivered
	s.delivered = max(was, s.link.Status().Progress)
	return s.delivered > was
}

func (s *Stream) extendClose(now progress.Time) {
	s.giveUpAt = now + max(closeTimeout, time.Duration(s.linger)*time.Second)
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
