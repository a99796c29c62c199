package stream

import "net"

// A Readiness says what a Read would find.
type Readiness int

// These are what a Read can find.
const (
	Quiet   Readiness = iota // It would wait.
	HasData                  // It would return bytes.
	Ended                    // It would return EOF, or why the connection broke.
)

// Peek reads nothing. If wait is set, it waits as Read does until the stream is not quiet.
func (r Reader) Peek(wait bool) (Readiness, error) {
	s := r.s
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	s.catchUp()
	for {
		if err := s.usable(&s.reading); err != nil {
			return Ended, err
		}
		if state := s.readiness(); state != Quiet || !wait {
			return state, nil
		}
		cause := s.readCause()
		s.home.FlushAndUnlock()
		s.awaitData(cause)
		s.home.Lock()
	}
}

// Readiness is [Reader.Peek] without a wait, whatever the deadline and beside any Read.
func (s *Stream) Readiness() (Readiness, error) {
	s.home.Lock()
	defer s.home.FlushAndUnlock()
	if s.closed.Load() {
		return Ended, net.ErrClosed
	}
	s.catchUp()
	return s.readiness(), nil
}

// catchUp polls if the stream looks quiet, since nobody may have since the last Read.
func (s *Stream) catchUp() {
	if s.inbox.len() == 0 && s.ending.receiving() { // Otherwise the shard may have closed.
		s.shard().Poll()
	}
}

func (s *Stream) readiness() Readiness {
	switch {
	case s.inbox.len() > 0:
		return HasData
	case s.ending.receiving(), s.inbox.out > 0: // A reader may yet put back some of what it has taken.
		return Quiet
	}
	return Ended
}
