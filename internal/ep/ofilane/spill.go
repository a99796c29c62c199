package ofilane

import (
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods move a lane's messages between the fabric and the socket.

var spillBuffers = sync.Pool{New: func() any { return new([spilledMessage]byte) }}

// steer ends each flush. It sends what is the socket's, and watches for a stall.
func (l *Lane) steer() {
	if !l.endpoint.IsOpen() {
		return
	}
	asked := l.owes.askAck
	waits := l.awaited() || l.endpoint.Backlog(1) > 0
	if l.sockets != nil && l.course.way != bySocket && waits && (l.broken || l.stalled()) {
		l.spill()
	}
	if l.course.way == bySocket {
		l.sendOnSocket()
		l.tryMark()
	}
	if l.sockets != nil {
		l.watchOutbound()
	}
	if waits {
		l.course.watch(l.position(), l.shard.Now())
		l.courseTimer.By(l.stallAt())
	} else {
		l.course.relax()
	}
	if l.owes.askAck && !asked {
		l.sendOnFabric()
	}
	l.noteMoved()
}

// noteMoved tells the endpoint only of a change, since those who wait for one ask for a flush again.
func (l *Lane) noteMoved() {
	if l.delivery.moved([...]uint64{l.endpoint.Packed(), l.reached(ep.Sent), l.reached(ep.Ending), l.reached(ep.Safe)}) {
		l.endpoint.NoteMoved()
	}
}

// position grows whenever a message with frames gets further. A peer's chatter does not count.
func (l *Lane) position() uint64 {
	n := l.endpoint.Packed() + l.arrived() + l.flight.gone
	if l.course.way == bySocket {
		n += l.sockets.out.Progress()
	}
	return n
}

func (l *Lane) stallAt() progress.Time {
	if l.sockets == nil {
		return progress.Never
	}
	path := 2 * l.pathTime()
	if l.flight.bytes() > 0 && (l.traits.SendsArrive || l.provider.Spec.KernelSockets) { // The network may just be slow.
		path += 2 * min(l.flight.took, 100*time.Millisecond)
	}
	return l.course.stallAt(path)
}

// tickCourse leaves the verdict on a stall to the flush after a poll, since it may be this process that was held up.
func (l *Lane) tickCourse() {
	switch at, now := l.stallAt(), l.shard.Now(); {
	case now >= at:
		l.course.suspect()
		l.slot.Retry()
	case l.course.way != bySocket:
		l.courseTimer.By(at)
	case now < l.course.holdUntil:
		l.courseTimer.By(l.course.holdUntil)
	default:
		l.slot.MarkDirty()
	}
}

// stalled reports whether a suspected stall is one.
func (l *Lane) stalled() bool {
	if !l.course.stands(l.position()) {
		return false
	}
	if l.flight.bytes() > 0 && l.course.creeps(l.raw.Acknowledged()) { // One message can take long on a slow path.
		l.course.relax()
		return false
	}
	return true
}

func (l *Lane) spill() {
	l.course.spill(l.shard.Now())
	l.courseTimer.By(l.course.holdUntil)
	l.shard.Count(progress.Spills, 1)
	l.sockets.announce(l.ring.lastFramed.seq)
	l.askAck() // The answer shows that the fabric works again.
}

// sendOnSocket sends again what the peer may lack, and then what the links have.
func (l *Lane) sendOnSocket() {
	e, s := l.endpoint, l.sockets
	for turn := 0; ; {
		if s.out.Backlog() == 0 {
			l.delivery.spilled = s.copied
		}
		kept, again := l.ring.after(max(s.copied, l.ring.acked))
		if !again && e.Backlog(1) == 0 {
			return
		}
		if turn >= l.provider.MaxInFlight {
			l.slot.MarkDirty()
			return
		}
		room := s.out.Room(min(e.Backlog(spilledMessage)+ep.MinBody, spilledMessage))
		switch {
		case room == 0:
			return
		case again:
			turn += l.sendFrames(kept.body(), kept.seq, kept.number)
		default:
			buf := spillBuffers.Get().(*[spilledMessage]byte)
			n := e.Pack(buf[:room], 0)
			turn += l.sendFrames(buf[:n], 0, e.Packed())
			spillBuffers.Put(buf)
		}
	}
}

func (l *Lane) sendFrames(body []byte, seq, number uint64) int {
	l.sockets.sendFrames(body, seq, number)
	l.shard.Count(progress.MessagesSent, 1)
	l.shard.Count(progress.BytesSpilled, int64(len(body)))
	return len(body)
}

// tryMark ends a spill once the peer has answered on the fabric for all that went there.
func (l *Lane) tryMark() {
	if !l.broken && !l.endpoint.CountsOnExit() && l.ring.kept.Len() == 0 && l.sockets.out.Backlog() == 0 && l.course.mayMark(l.shard.Now()) {
		l.course.mark()
		l.sockets.out.Send(wire.Notice{Kind: wire.NoticeMark})
	}
}
