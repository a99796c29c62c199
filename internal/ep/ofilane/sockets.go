package ofilane

import (
	"io"
	"slices"
	"time"
)

// maxPairs bounds what a peer can make a lane hold by moves that it does not finish.
const maxPairs = 8

// sockets are a lane's control sockets. That is one pair, except after a move: the older pairs are
// then read until the peer has caught up on a newer one, since it may exit with messages only there.
type sockets struct {
	all     []*pair // The oldest is first.
	own     *pair   // that has come with the lane's fabric
	written *pair   // that messages go to
}

func newSockets(p *pair) *sockets { return &sockets{all: []*pair{p}, own: p, written: p} }

// follow puts a former lane's pairs before the only one of s.
func (s *sockets) follow(former *sockets, l *Lane) {
	s.own.disuse()
	s.all, s.written = append(former.all, s.own), former.written
	for _, p := range s.all {
		p.moveTo(l)
	}
	if len(s.all) > maxPairs {
		s.lose(slices.IndexFunc(s.all, func(p *pair) bool { return p != s.written }))
	}
}

// lose drops a pair on which the peer may have begun to write.
func (s *sockets) lose(i int) {
	for _, older := range s.all[:i] {
		older.noteLaterLost()
	}
	s.drop(i)
}

func (s *sockets) drop(i int) {
	s.all[i].drop()
	s.all = slices.Delete(s.all, i, i+1)
}

// writeTo reports false unless p is newer than the pair that has been written to so far.
func (s *sockets) writeTo(p *pair) bool {
	at := slices.Index(s.all, p)
	if at <= slices.Index(s.all, s.written) {
		return false
	}
	for _, older := range s.all[:at] {
		older.closeOut()
	}
	s.written = p
	return true
}

// prune drops the pairs that can bring nothing more, given the messages that have been received.
func (s *sockets) prune(received uint64) {
	for i := len(s.all) - 1; i >= 0; i-- {
		switch p := s.all[i]; {
		case p.inUse && p.movedAt > 0 && received >= p.movedAt && i > 0:
			for ; i > 0; i-- {
				s.drop(0)
			}
		case p.end == nil || p.inUse || p == s.written:
		case p.end == io.EOF || p.end == errEnded: //nolint:errorlint // The dialer has given the move up.
			s.drop(i)
		default:
			s.lose(i)
		}
	}
}

func (s *sockets) newest() *pair { return s.all[len(s.all)-1] }

// ended reports whether all have been read to their end.
func (s *sockets) ended() bool {
	return !slices.ContainsFunc(s.all, func(p *pair) bool { return p.end == nil })
}

// theirs returns the pair that the peer writes to, as far as is known.
func (s *sockets) theirs() *pair {
	for _, p := range slices.Backward(s.all) {
		if p.inUse {
			return p
		}
	}
	return s.newest()
}

// unwritable reports whether messages have no socket left. After a move, all are sent again on the newest.
// It takes a nil receiver too, as do marksRead, peerSpills and complete.
func (s *sockets) unwritable() bool {
	return s != nil && s.written.out.Err() != nil && s.written == s.newest()
}

func (s *sockets) marksRead() uint8 {
	if s == nil {
		return 0
	}
	return s.own.marks
}

func (s *sockets) peerSpills() bool { return s != nil && s.theirs().peerSpills }

// complete reports whether the peer has exited, and nothing of its is missing.
func (s *sockets) complete(received uint64) bool {
	if !s.peerSpills() || !s.ended() {
		return false
	}
	p := s.theirs()
	return !p.laterLost && p.end == io.EOF && received >= p.peerSent //nolint:errorlint // It is bare.
}

// silence is [control.Socket.Silence] for the pair that has been heard from last.
func (s *sockets) silence() (least time.Duration, found bool) {
	for _, p := range s.all {
		if p.end != nil {
			continue
		}
		if silence, ok := p.in.Silence(); ok && (!found || silence < least) {
			least, found = silence, true
		}
	}
	return least, found
}
