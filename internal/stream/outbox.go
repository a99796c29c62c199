package stream

import (
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
)

// These decide which bytes wait in the outbox, and put them there. A run of
// them that is worth a message waits in a parcel, and is never copied again.

// mayJoinOutbox reports whether a write of n bytes can just go behind bytes that
// wait already, and leave with them. It needs no turn, being done in one step.
func (s *Stream) mayJoinOutbox(n int) bool { return s.outbox.len > 0 && s.mayGather(n) }

func (s *Stream) mayGather(n int) bool {
	return !s.shutWrite && !s.outboxDropped() && s.short(n) && s.usable(&s.writing) == nil
}

// short reports whether n bytes are few enough to wait for later ones, and have room to.
func (s *Stream) short(n int) bool { return n <= min(shortWrite, s.room()) && s.mayQueue(n) }

// mayHold reports whether n bytes can begin to wait for later ones to share a frame.
func (s *Stream) mayHold(n int) bool {
	if s.noDelay || s.outbox.len > 0 || !s.short(n) {
		return false
	}
	if s.burst > 0 && s.wroteAt != 0 && s.shard.Now()-s.wroteAt > burstGap {
		s.burst = 0
	}
	return s.burst >= burstFrames && s.unacked > 0
}

// sendHeld sends what has been held back.
func (s *Stream) sendHeld() {
	if s.held {
		s.held, s.wroteAt = false, 0
		s.link.Ready()
	}
}

// enqueue copies a short write to the outbox.
func (s *Stream) enqueue(p []byte) {
	s.chargeOutbox(len(p))
	s.accept(len(p))
	s.shard.Count(progress.BytesCopied, int64(len(p)))
	for rest := s.outbox.topUp(p); len(rest) > 0; rest = s.outbox.topUp(rest) {
		parcel := s.borrowParcel(len(rest))
		if parcel.Buf == nil {
			s.outbox.write(rest)
			break
		}
		s.outbox.push(parcelSegment(parcel, 0))
	}
	s.watchParcels()
}

// gather is enqueue for a whole write. If another like it would spill over into
// a second message, what is held goes out now. That may release the lock.
func (s *Stream) gather(p []byte) {
	s.replied = true
	s.enqueue(p)
	full := s.outbox.len+len(p) > min(maxHeld, s.maxQueue) || s.outbox.loaned > 0 && s.outbox.spare() < len(p)
	if s.held && full {
		s.batched = true
		s.sendHeld()
		s.link.Flush()
	}
}

// borrowParcel returns room for n more bytes and those that are likely to follow,
// or none if they would be too few.
func (s *Stream) borrowParcel(n int) ep.Parcel {
	likely := max(s.outbox.len+n, s.lastFrame)
	if likely < ep.MinParcel {
		return ep.Parcel{}
	}
	return s.link.BorrowParcel(max(n, min(4*likely, maxHeld)))
}

// enqueueSource moves the rest of s.source to the outbox, unless it fails.
func (s *Stream) enqueueSource() error {
	rest := s.source
	if len(rest) < unlockedCopy {
		s.enqueue(rest)
		s.source = nil
		return nil
	}
	s.source = rest[:0] // The link must not send these bytes too.
	s.chargeOutbox(len(rest))
	s.copyAside(rest)
	s.source = rest
	if err := s.writable(); err != nil {
		s.aside.clear()
		return err
	}
	s.outbox.takeAll(&s.aside)
	s.accept(len(rest))
	s.watchParcels()
	s.source = nil
	// The link and the watchdog may have found nothing to do meanwhile.
	s.expectAck()
	s.link.Ready()
	return nil
}

// copyAside copies p to s.aside, without the lock.
func (s *Stream) copyAside(p []byte) {
	s.shard.Count(progress.BytesCopied, int64(len(p)))
	for len(p) > 0 {
		parcel := s.borrowParcel(len(p))
		if parcel.Buf == nil {
			s.shard.Unlocked(func() { s.aside.write(p) })
			return
		}
		s.aside.push(parcelSegment(parcel, 0))
		s.shard.Unlocked(func() { p = s.aside.topUp(p) })
	}
}
