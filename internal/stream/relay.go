package stream

import "github.com/fabricnet/fabricnet/internal/progress"

// These calls are for a copy between a stream and something else, which must
// not wait long for the stream while it holds the other's buffer, or has nothing to write.

// AwaitRoom waits until a write need not.
func (s *Stream) AwaitRoom() error {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	return s.awaitWritable()
}

// awaitWritable needs the turn.
func (s *Stream) awaitWritable() error {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	if _, _, err := s.beginWrite(0); err != nil || s.ending.mayBounce() {
		return err
	}
	var err error
	for err == nil && (s.offer.wantsTurn || s.room() == 0) {
		if s.room() == 0 {
			s.offer.awaitRoom(true)
			s.link.Ready()
		}
		s.block()
		s.home.FlushAndUnlock()
		s.wait(&s.writing, 0, progress.ForRoom, "fabricnet.write")
		s.home.Lock()
		s.unblock()
		if err = s.usable(&s.writing); err == nil {
			err = s.unbroken()
		}
	}
	if err == errBounce { //nolint:errorlint // Nothing wraps it.
		return nil
	}
	return err
}

// WriteNow writes as much of p as the window has room for, and waits for the lane no longer than a buffer may be
// kept. Whenever AwaitRoom would return at once, it writes something or fails, so that a loop of the two cannot spin.
func (s *Stream) WriteNow(p []byte) (int, error) {
	if !s.writing.turn.TryLock() {
		return 0, nil
	}
	defer s.writing.turn.Unlock()
	return s.write(piecesOf(p, nil), s.shard().Now()+loanPeriod)
}

// TryReadFrom is WriteFunc for a read that looks at no byte of its buffer, and writes
// all that it counts. It does not call read if it would first have to wait or fail.
func (s *Stream) TryReadFrom(size int, read func(buf []byte) int) (n int, called bool, err error) {
	if !s.writing.turn.TryLock() {
		return 0, false, nil
	}
	defer s.writing.turn.Unlock()
	if size = min(size, s.roomNow()); size == 0 {
		return 0, false, nil
	}
	n, err = s.writeFilled(size, true, read)
	return n, true, err
}

func (s *Stream) roomNow() int {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	if s.ending.shutWrite || s.ending.err != nil || s.usable(&s.writing) != nil {
		return 0
	}
	return s.room()
}
