package stream

// A Reader is the turn to read, for a caller whose several steps no other call may come between.
// It is valid only within [Stream.WithReader].
type Reader struct{ s *Stream }

// WithReader calls f with the turn, and without the lock.
func (s *Stream) WithReader(f func(Reader) error) error {
	s.reading.turn.Lock()
	defer s.reading.turn.Unlock()
	return f(Reader{s})
}

// Show is [Stream.ReadFunc] for a caller that has left so many bytes unread, and needs more than those
// in one piece. If no more will come, it returns what Read would after them. It takes as read the count that
// use has left in taken, even if that panics.
func (r Reader) Show(seen int, taken *int, use func(data []byte)) error {
	*taken = 0
	seg, err := r.s.lendSegment(seen)
	if err != nil {
		return err
	}
	defer func() { r.s.returnSegment(seg, *taken) }()
	use(seg.data)
	return nil
}

// WithWriter is WithReader for the other direction. It calls f only if a write could begin.
func (s *Stream) WithWriter(f func(write func([]byte) error) error) error {
	s.writing.turn.Lock()
	defer s.writing.turn.Unlock()
	if err := s.awaitWritable(); err != nil {
		return err
	}
	return f(func(p []byte) error {
		_, err := s.write(piecesOf(p, nil), 0)
		return err
	})
}
