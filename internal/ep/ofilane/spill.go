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
	if l.sockets != nil {
		l.serveSockets(waits)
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

// serveSockets is told whether any message waits.
func (l *Lane) serveSockets(waits bool) {
	switch {
	case l.endpoint.Moving():
		l.leaveFabric()
	case l.course.way != bySocket && waits && l.stalled():
		l.shard.Count(progress.Spills, 1)
		l.leaveFabric()
	}
	l.log.drop(l.peerHas())
	l.sendReceipt()
	if l.course.way == bySocket {
		l.sendOnSocket()
		l.tryMark()
	}
	if len(l.sockets.all) > 1 {
		l.reviewPairs()
	}
	l.watchOutbound()
	l.settleRest()
}

// noteMoved tells the endpoint only of a change, since those who wait for one ask for a flush again.
func (l *Lane) noteMoved() {
	if l.delivery.moved([...]uint64{l.endpoint.Packed(), l.reached(ep.Sent), l.reached(ep.Ending), l.reached(ep.Safe), l.arrived()}) {
		l.endpoint.NoteMoved()
	}
}

// position grows whenever a message with frames gets further. A peer's chatter does not count.
func (l *Lane) position() uint64 {
	n := l.endpoint.Packed() + l.arrived() + l.flight.gone
	if l.course.way == bySocket {
		n += l.sockets.written.out.Progress()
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

func (l *Lane) leaveFabric() {
	if l.course.way == bySocket {
		return
	}
	l.course.spill(l.shard.Now())
	l.courseTimer.By(l.course.holdUntil)
	l.sockets.written.announce(wire.NoticeSpill, l.endpoint.Packed())
	l.askAck() // The answer shows that the fabric works again.
	l.watchPath()
}

// sent returns the last message that the socket or the peer has.
func (l *Lane) sent() uint64 { return max(l.sockets.written.copied, l.peerHas()) }

// sendOnSocket sends again what the peer may lack, and then what the links have.
func (l *Lane) sendOnSocket() {
	e, p := l.endpoint, l.sockets.written
	for turn := 0; ; {
		if p.out.Backlog() == 0 {
			l.delivery.spilled = p.copied
		}
		next := l.sent() + 1
		if next > e.Packed() && (e.Backlog(1) == 0 || l.log.full()) {
			return
		}
		if turn >= l.provider.MaxInFlight {
			l.slot.MarkDirty()
			return
		}
		room := p.out.Room(min(e.Backlog(spilledMessage)+wire.MinReceive, spilledMessage))
		switch {
		case room == 0:
			return
		case next > e.Packed():
			buf := spillBuffers.Get().(*[spilledMessage]byte)
			l.logMessage(next, buf[:e.Pack(buf[:room], 0)])
			spillBuffers.Put(buf)
		default:
			l.logKept(next)
		}
		body := l.log.body(next)
		p.sendFrames(body, next)
		l.shard.Count(progress.MessagesSent, 1)
		turn += len(body)
	}
}

// logKept has the log take the messages up to a number that the peer may lack, from the fabric's buffers.
func (l *Lane) logKept(upTo uint64) {
	l.log.drop(l.peerHas())
	for {
		m, ok := l.ring.after(max(l.log.last, l.peerHas()))
		if !ok || m.number > upTo {
			return
		}
		l.logMessage(m.number, m.body())
	}
}

func (l *Lane) logMessage(number uint64, body []byte) {
	l.log.add(number, body)
	l.shard.Count(progress.BytesSpilled, int64(len(body)))
	l.shard.Count(progress.SocketBytesWritten, int64(wire.Payload(body)))
}

// tryMark ends a spill once the peer has answered on the fabric for all that went there.
func (l *Lane) tryMark() {
	e, own := l.endpoint, l.sockets.own
	free := !l.broken && !e.Moving() && !e.CountsOnExit() && own == l.sockets.written
	if free && l.ring.kept.Len() == 0 && l.sent() == e.Packed() && own.out.Backlog() == 0 && l.course.mayMark(l.shard.Now()) {
		l.course.mark()
		own.out.Send(wire.Notice{Kind: wire.NoticeMark, Count: e.Packed()})
	}
}
