package ep

import (
	"cmp"
	"net"

	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// These methods are how a lane gets its messages.

// HasFrames reports whether any step or link waits for its turn.
func (e *Endpoint) HasFrames() bool { return !e.packer.empty() }

// Backlog returns about how many bytes of frames are pending, up to limit.
func (e *Endpoint) Backlog(limit int) int { return e.packer.backlog(limit) }

// Packed returns the number of the last message that has been packed.
func (e *Endpoint) Packed() uint64 { return e.packer.packed }

// Pack fills the body of the next message with frames, and returns its length. It stops
// at a parcel that fits a message of its own, of the given limit.
func (e *Endpoint) Pack(body []byte, limit int) int { return e.packer.pack(body, limit) }

// ParcelIsNext reports whether the next message, of limit bytes at most, should be a parcel.
func (e *Endpoint) ParcelIsNext(limit int) bool { return e.packer.parcelIsNext(limit) }

// PackParcel is Pack for the parcel that is next. It returns the buffer, which is the
// lane's from now on, and where the message lies in that. Its header is left to fill in.
func (e *Endpoint) PackParcel() (buf *ring.Buf, start, end int) {
	p := e.packer.packParcel()
	return p.Buf, p.Start - wire.Headroom, p.End
}

// SendStep sends a step, ahead of all streams' frames.
func (e *Endpoint) SendStep(link uint32, s wire.Step) {
	e.packer.addStep(link, s)
	e.slot.MarkDirty()
}

// enqueue gives l a turn to send, unless it has one coming.
func (l *Link) enqueue() {
	if !l.queued {
		l.queued = true
		l.e.packer.add(l)
	}
}

// pending returns the size of the frame that l could send now, or 0.
func (l *Link) pending() int {
	if l.closed {
		return 0
	}
	return l.stream.Pending()
}

// takeTurn puts the next frame of a link that has left its queue in room, and returns its size.
func (l *Link) takeTurn(room []byte, message uint64) int {
	if l.queued = false; room == nil || l.pending() == 0 {
		return 0
	}
	n, h := l.stream.Fill(room[frameOverhead:])
	l.seal(room[:frameOverhead+n], h, message)
	return frameOverhead + n
}

// takeParcel is takeTurn for a frame that lies in a parcel.
func (l *Link) takeParcel(message uint64) Parcel {
	l.queued = false
	p, h := l.stream.TakeParcel()
	l.seal(p.Buf.Bytes[p.Start-frameOverhead:p.End], h, message)
	return p
}

// seal puts the headers before a frame's payload, and ends the link's turn.
func (l *Link) seal(frame []byte, h wire.FrameHeader, message uint64) {
	wire.PutPrefix(frame, l.id, len(frame)-wire.PrefixLen)
	h.Put(frame[wire.PrefixLen:])
	l.sent++
	if len(frame) > frameOverhead {
		l.lastPayload = message
	}
	if h.Flags&wire.FlagPooled != 0 {
		l.e.sendPool.draw(len(frame) - frameOverhead)
	}
	if h.Flags&(wire.FlagFin|wire.FlagReset) != 0 {
		l.fin = cmp.Or(l.fin, message)
		delete(l.e.countingOnExit, l)
	}
	if h.Last() {
		l.finished, l.e.owed = true, message
		l.end(net.ErrClosed)
	} else if l.pending() > 0 {
		l.enqueue()
	}
}
