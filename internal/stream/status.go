package stream

import "time"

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
}

// Status returns the stream's current Status.
func (s *Stream) Status() Status {
	s.shard.Lock()
	defer s.shard.Unlock()
	link, now, blocked := s.link.Status(), s.shard.Now(), s.blocked
	if s.blockedAt != 0 {
		blocked += now - s.blockedAt
	}
	return Status{
		Stats: Stats{
			BytesRead: s.bytesRead, BytesWritten: int64(s.accepted), Blocked: blocked,
			SendWindow: s.room(), ReceiveWindow: s.window, Unread: s.inbox.len,
			MessagesSent: link.Sent, MessagesReceived: link.Received, RingBytes: link.RingBytes,
		},
		Unsent: s.outbox.len, Idle: now - s.activeAt, RoundTrip: link.RoundTrip,
	}
}

// Stats returns the stream's current Stats.
func (s *Stream) Stats() Stats { return s.Status().Stats }
