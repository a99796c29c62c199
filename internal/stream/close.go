package stream

import (
	"cmp"
	"context"
	"net"
	"runtime/trace"
	"slices"
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

func (s *Stream) shutdownError() error {
	if s.closed.Load() {
		return net.ErrClosed
	}
	return s.ending.shutdownError()
}

// CloseRead makes Read return io.EOF, and discards what the peer writes.
func (s *Stream) CloseRead() error {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	if err := s.shutdownError(); err != nil {
		return err
	}
	s.ending.closeRead()
	s.discardInbox()
	s.shard().Wake(&s.reading.waiter)
	return nil
}

func (s *Stream) discardInbox() {
	s.receiveWindow.consume(s.inbox.clear())
	s.settleWindow()
}

// CloseWrite sends FIN after what has been written, and waits as Close does.
func (s *Stream) CloseWrite() error {
	s.home.Lock()
	err := s.shutdownError()
	if err == nil {
		s.ending.closeWrite()
		s.shard().Wake(&s.writing.waiter)
		s.sendClosingFlags()
	}
	finished := err != nil || s.finish()
	s.home.FlushAndUnlock()
	if !finished {
		s.awaitFinish()
	}
	return err
}

func (s *Stream) sendClosingFlags() {
	s.watchPeer()
	s.link.Ready()
}

// Close closes the stream, and waits until its bytes and its end no longer depend on this process. A
// second call waits too, since a program may exit when either returns.
func (s *Stream) Close() (err error) {
	s.home.Lock()
	if !s.beginClose() {
		err = net.ErrClosed
	}
	finished := s.finish()
	s.home.FlushAndUnlock()
	if !finished {
		s.awaitFinish()
	}
	return err
}

// Abandon is Close without the wait.
func (s *Stream) Abandon() {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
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
	s.shard().EndLease()
	s.ending.close(s.inbox.len() > 0)
	s.discardInbox()
	s.wakeAll()
	if s.ending.err != nil || s.linger == 0 {
		s.fail(net.ErrClosed)
	} else {
		s.sendClosingFlags()
	}
	return true
}

// finish sends the last frame, and reports whether that is enough.
func (s *Stream) finish() bool {
	if s.link.Finished() { // Asking comes first, so that the last frame asks the peer to answer.
		return true
	}
	s.link.Flush()
	return s.link.Finished()
}

// awaitFinish takes a round trip at most, or the few milliseconds after which a lane spills. It takes the lock.
func (s *Stream) awaitFinish() {
	if trace.IsEnabled() {
		defer trace.StartRegion(context.Background(), "fabricnet.close").End()
	}
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	patience := closePatience
	if s.linger > 0 {
		patience = time.Duration(s.linger) * time.Second
	}
	waiter, began := new(progress.Waiter), s.shard().Now()
	s.closers = append(s.closers, waiter)
	for !s.link.Finished() {
		// The time counts from the lane's last move, so a run of calls shares one wait.
		giveUp := cmp.Or(s.link.Status().StuckSince, began) + patience
		if s.shard().Now() >= giveUp {
			break
		}
		// It does not poll: a goroutine that is closing would keep its P from those of the next connection.
		s.home.FlushAndUnlock()
		s.shard().Wait(waiter, giveUp, progress.ForAnswer, 0)
		s.home.Lock()
	}
	s.closers = slices.DeleteFunc(s.closers, func(w *progress.Waiter) bool { return w == waiter })
}
