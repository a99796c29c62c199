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

// Peek is [Stream.Peek] without a wait.
func (r Reader) Peek() (Readiness, error) { return r.s.peek(false) }

// ReadFunc is [Stream.ReadFunc] for a caller that has left so many bytes unread, and needs more than those
// in one piece. If no more will come, it returns what Read would after them.
func (r Reader) ReadFunc(seen int, use func(data []byte) int) (int, error) {
	return r.s.readFunc(seen, use)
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
