package ofilane

import (
	"time"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A pair is the two control sockets that have come with one libfabric endpoint, one for each direction.
// It may outlive that, and its lane too.
type pair struct {
	lane      *Lane
	home      *progress.Home // It follows the lane.
	roundTrip time.Duration  // of the sockets' handshake
	dropped   bool

	out        *control.Writer
	outSocket  control.Socket // It is nil once closed.
	copied     uint64         // the last message that has been sent on out
	announceBy uint64         // what out.Progress is once the kernel has the last spill's announcement
	failedAt   uint64         // the first of the fabric's messages after out has failed, or 0

	in       *control.Reader
	inSocket control.Socket
	// inUse is set if the messages that come are the endpoint's. After a move, that takes a notice.
	inUse   bool
	movedAt uint64 // the peer's last message that may be on an older pair
	// The peer is spilling, and had packed so many messages when it began.
	peerSpills bool
	peerSent   uint64
	marks      uint8
	end        error // why in has ended, after all of it was read
	laterLost  bool  // A newer pair has been lost, so the end of this one may not be the end of what the peer wrote.
}

func newPair(l *Lane, in, out control.Socket) *pair {
	p := &pair{lane: l, home: l.shard.NewHome(), inSocket: in, outSocket: out, roundTrip: out.RoundTrip(), inUse: true}
	p.in, p.out = control.NewReader(in, p.home, p), control.NewWriter(out, p.home, func() { p.lane.onRoom() })
	return p
}

// moveTo needs the locks of both lanes.
func (p *pair) moveTo(l *Lane) {
	p.lane = l
	p.home.MoveTo(l.shard)
}

// disuse has the pair ignore what the peer's fresh endpoint may still send.
func (p *pair) disuse() { p.inUse, p.peerSpills, p.copied = false, false, 0 }

// announce tells the peer that an exit from now on leaves nothing missing but messages up to packed.
func (p *pair) announce(kind wire.NoticeKind, packed uint64) {
	p.out.Send(wire.Notice{Kind: kind, Count: packed})
	p.announceBy = p.out.Progress() + uint64(p.out.Backlog())
}

func (p *pair) announced() bool { return p.out.Progress() >= p.announceBy }

func (p *pair) sendFrames(body []byte, number uint64) {
	p.out.Send(wire.Notice{Kind: wire.NoticeFrames, Count: number, Body: body})
	p.copied = number
}

func (p *pair) noteLaterLost() { p.laterLost = true }

// noteFailure follows a reset of out, and takes the fabric's next message.
func (p *pair) noteFailure(next uint64) { p.failedAt = next }

// noteCourse takes a notice that begins or ends a spill of the peer's.
func (p *pair) noteCourse(n wire.Notice) {
	switch n.Kind {
	case wire.NoticeMoved:
		p.inUse, p.movedAt = true, n.Count
	case wire.NoticeMark:
		p.marks++
	}
	p.peerSpills, p.peerSent = p.inUse && n.Kind != wire.NoticeMark, n.Count
}

// closeOut leaves what has been written to the kernel.
func (p *pair) closeOut() {
	if out := p.outSocket; out != nil {
		p.outSocket = nil
		p.lane.shard.Aside(func() { _ = out.Close() }) // Nobody is left to tell.
	}
}

func (p *pair) drop() {
	p.dropped = true
	p.closeOut()
	p.lane.shard.Aside(func() { _ = p.inSocket.Close() }) // As above.
}

// OnNotice implements [control.Handler].
func (p *pair) OnNotice(n wire.Notice) error {
	if p.dropped {
		return errEnded
	}
	return p.lane.onNotice(p, n)
}

// OnEnd implements [control.Handler].
func (p *pair) OnEnd(err error) {
	if !p.dropped {
		p.end = socketError(err)
		p.lane.onPairEnd(p)
	}
}
