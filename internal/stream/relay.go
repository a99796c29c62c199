package stream

// These calls are for a copy between a stream and something else, which must
// not wait for the stream while it holds the other's buffer, or has nothing to write.

// AwaitRoom waits until a write need not.
func (s *Stream) AwaitRoom() error {
	s.shard.Lock()
	s.takeTurn()
	defer s.endTurn()
	_, err := s.awaitRoom(1, 0)
	return err
}

// WriteNow writes as much of p as it can without waiting. Whenever AwaitRoom would return
// at once, it writes something or fails, so that a loop of the two cannot spin.
func (s *Stream) WriteNow(p []byte) (int, error) {
	s.shard.Lock()
	if !s.tryTurn() {
		s.shard.Unlock()
		return 0, nil
	}
	defer s.endTurn()
	if s.peerGone() { // The window will never open, and the write finds that out.
		return s.write(p)
	}
	return s.write(p[:s.reserve(len(p))])
}

// reserve returns how many of n bytes the holder of the turn can write without waiting.
func (s *Stream) reserve(n int) int {
	n = min(n, s.room(), s.queueRoom())
	s.chargeOutbox(n)
	return n
}

// TryReadFrom is WriteFunc for a read that looks at no byte of its buffer, and writes
// all that it counts. It does not call read if it would first have to wait or fail.
func (s *Stream) TryReadFrom(size int, read func(buf []byte) int) (n int, called bool, err error) {
	s.shard.Lock()
	if !s.tryTurn() {
		s.shard.Unlock()
		return 0, false, nil
	}
	defer s.endTurn()
	if s.shutWrite || s.outboxDropped() || !s.fits(1) || s.usable(&s.writing) != nil {
		return 0, false, nil
	}
	if s.cramped() {
		size = max(s.reserve(size), 1)
	}
	n, err = s.writeFilled(size, true, read)
	return n, true, err
}
