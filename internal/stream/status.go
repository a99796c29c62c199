package stream

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// Stats is a stream's counters and windows.
type Stats struct {
	BytesRead, BytesWritten        int64
	MessagesSent, MessagesReceived int64
	Blocked                        time.Duration
	SendWindow                     int
	ReceiveWindow                  int
	Unread                         int
	RingBytes                      int
}

// Status is Stats and the rest that an operator asks about.
type Status struct {
	Stats
	Unsent          int
	Idle, RoundTrip time.Duration
	OnFabric        bool
}

// A tally is a stream's counters.
type tally struct {
	read, written int64
	activeAt      progress.Time // when data last came or went
	blocked       time.Duration
	blockedAt     progress.Time // when the wait of a write began, or 0
}

func (t *tally) touch(now progress.Time) { t.activeAt = max(t.activeAt, now) }

// block and unblock return now.
func (t *tally) block(now progress.Time) progress.Time {
	t.blockedAt = now
	return now
}

func (t *tally) unblock(now progress.Time) progress.Time {
	t.blocked, t.blockedAt = t.blocked+now-t.blockedAt, 0
	return now
}

func (s *Stream) countRead(n int) {
	s.tally.read += int64(n)
	s.link.CountRead(n)
}

func (s *Stream) countWritten(n int) {
	s.tally.written += int64(n)
	s.tally.touch(s.shard().Now())
	s.shard().Count(progress.BytesWritten, int64(n))
}

// Status returns the stream's current Status.
func (s *Stream) Status() Status {
	s.home.Lock()
	defer s.home.Unlock()
	link, now, t := s.link.Status(), s.shard().Now(), s.tally
	if t.blockedAt != 0 {
		t.unblock(now)
	}
	return Status{
		Stats: Stats{
			BytesRead: t.read, BytesWritten: t.written, Blocked: t.blocked,
			SendWindow: s.room(), ReceiveWindow: s.receiveWindow.size, Unread: s.inbox.len(),
			MessagesSent: link.Sent, MessagesReceived: link.Received, RingBytes: link.RingBytes,
		},
		Idle: now - t.activeAt, RoundTrip: link.RoundTrip, OnFabric: !link.Spilling,
	}
}

// Stats returns the stream's current Stats.
func (s *Stream) Stats() Stats { return s.Status().Stats }
