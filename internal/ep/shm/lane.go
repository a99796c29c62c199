package shm

import (
	"math"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// receiveBatch bounds the messages that one poll takes, so that a peer which keeps sending cannot keep the lock.
const receiveBatch = 64

// A Lane is an [ep.Lane] on a pair of shared rings. It has a shard to itself, so whatever
// its peer does touches no other peer. The shard's lock guards it.
type Lane struct {
	endpoint *ep.Endpoint
	shard    *progress.Shard
	peer     *control
	out      sendRing
	in       receiveRing
	bell     bell

	published    uint64 // the endpoint's number of the last message
	roundTrip    ep.RoundTrip
	asked, acked uint64 // the last message that asked for an acknowledgement, and the last that the peer has
	// last is the peer's last message that will be read. It is set once the endpoint has ended,
	// or a peer that went on sending would never let that close.
	last     uint64
	complete bool // The lane has closed, with all of those read.
	deaf     bool // The lane has closed, or its peer has broken the protocol.

	reviewTimer progress.Timer
	ageTimer    progress.Timer // It fires when the ring has been far ahead for stallTime.
}

// newLane takes over the pool and the peer's file, even if it fails.
func newLane(socket Socket, own *pool, peersFile File) (*Lane, error) {
	theirs := mapping{file: peersFile}
	if err := theirs.open(0); err != nil {
		theirs.close()
		own.close()
		return nil, err
	}
	l := &Lane{peer: controlOf(theirs.bytes[0]), last: math.MaxUint64}
	l.out = newSendRing(own, l.peer, func() { l.endpoint.Slot().MarkDirty() })
	l.in = newReceiveRing(theirs, l.out.mine, l.onReturn)
	l.bell = bell{socket: socket, mine: l.out.mine, peer: l.peer}
	return l, nil
}

// start gives the lane a shard and an endpoint, and takes over its socket. It calls
// connected with the lock held, before any frame is delivered.
func (l *Lane) start(shards *progress.Set, p *provider.Provider, connected func(*ep.Endpoint)) {
	shards.Start(progress.Config{Provider: p, Queues: queues{l}, Size: 1}, func(shard *progress.Shard) {
		l.shard, l.endpoint = shard, ep.New(shard, l)
		l.endpoint.Slot().Bind(laneID)
		l.reviewTimer, l.ageTimer = l.endpoint.Slot().NewTimer(l.review), l.endpoint.Slot().NewTimer(l.age)
		l.endpoint.Start()
		connected(l.endpoint)
	})
}

func (l *Lane) isOpen() bool { return l.endpoint.IsOpen() }

// BorrowParcel implements [ep.Lane].
func (l *Lane) BorrowParcel(int) ep.Parcel {
	defer l.noteSize()
	return l.out.borrowParcel()
}

// Flush implements [progress.Member]. After a turn's worth of bytes it lets the shard poll.
func (l *Lane) Flush() {
	e := l.endpoint
	if l.out.leaveLarge() {
		l.out.publish(0, 0)
		l.bell.ring()
	}
	for turn := 0; e.IsOpen(); {
		backlog := e.Backlog(maxMessage)
		if backlog == 0 {
			break
		}
		if turn >= l.shard.Provider().MaxInFlight {
			e.Slot().MarkDirty()
			break
		}
		if !l.send(backlog) {
			l.watchStall()
			break
		}
		turn += backlog
	}
	l.noteSize()
	e.NoteMoved()
}

func (l *Lane) watchStall() {
	if !l.ageTimer.IsSet() && l.out.farAhead() {
		l.ageTimer.By(l.shard.Now() + stallTime)
	}
}

func (l *Lane) age() {
	l.out.age()
	l.endpoint.Slot().MarkDirty()
}

// send publishes one message, unless the ring has no room.
func (l *Lane) send(backlog int) bool {
	e := l.endpoint
	if backlog > ep.MinParcel && l.out.maySendParcel() && e.ParcelIsNext(maxMessage) {
		buf, start, end := e.PackParcel()
		l.out.publishParcel(buf, start, end, l.nextFlags())
	} else {
		body := l.out.reserve(backlog)
		if body == nil {
			return false
		}
		l.out.publish(e.Pack(body, maxMessage), l.nextFlags())
	}
	l.bell.ring()
	l.shard.Count(progress.MessagesSent, 1)
	l.published = e.Packed()
	return true
}

// nextFlags returns the flags of the message that has just been packed.
func (l *Lane) nextFlags() uint32 {
	if !l.roundTrip.Due(l.shard.PolledAt()) {
		return 0
	}
	l.asked = l.out.sent + 1
	l.roundTrip.Start(l.asked, l.shard.Now())
	return flagAck
}

// hasNews reports whether the peer has published anything that this end waits for. It reads
// no other word, since that would take the word's cache line from the peer.
func (l *Lane) hasNews() bool {
	if l.deaf {
		return false
	}
	return l.in.hasUnread(min(l.peer.sent.Load(), l.last)) ||
		l.isOpen() && (l.asked > l.acked && l.peer.received.Load() != l.acked || l.out.starved && l.out.hasReturns())
}

// OnCompletion implements [progress.Member]. It takes the news that hasNews has found.
func (l *Lane) OnCompletion(int, ofi.Completion) {
	if l.asked > l.acked {
		l.readAcks()
	}
	if l.out.starved {
		l.out.collect()
	}
	if err := l.receive(); err != nil {
		l.fail(err)
	}
	l.noteSize()
	l.endpoint.Slot().MarkDirty()
}

func (l *Lane) readAcks() {
	acked := l.peer.received.Load()
	if acked < l.acked || acked > l.out.sent {
		l.fail(wire.Violation("it acknowledged %d messages after %d, and %d were sent", acked, l.acked, l.out.sent))
		return
	}
	l.acked = acked
	l.roundTrip.End(acked, l.shard.PolledAt())
}

func (l *Lane) receive() error {
	catchingUp := l.in.received != l.in.announced
	unread, err := l.in.unread(min(l.peer.sent.Load(), l.last))
	if err != nil {
		return err
	}
	var all uint32
	for range min(unread, receiveBatch) {
		body, flags, err := l.in.next()
		if err == nil {
			err = l.endpoint.Receive(body, &l.in)
		}
		if err != nil {
			return err
		}
		all |= flags
	}
	if l.in.received != l.in.announced || catchingUp { // The peer's count may have moved on, with its bell rung long ago.
		l.shard.PollSoon()
	}
	l.in.acknowledge()
	if all&flagAck != 0 {
		l.bell.ring()
	}
	return nil
}

func (l *Lane) onReturn() {
	if l.peer.starved.Load() != 0 {
		l.bell.ring()
	}
}

func (l *Lane) fail(err error) {
	if _, violation := err.(*wire.ProtocolError); !violation { //nolint:errorlint // Nothing wraps it.
		err = &ep.FabricError{Err: err}
	}
	l.deaf = true
	l.endpoint.End(err)
}

// OnEvent implements [progress.Member].
func (l *Lane) OnEvent(ofi.Event) {
	if l.peer.ended.Load() != 0 {
		l.endpoint.End(syscall.ECONNRESET)
	} else {
		l.endpoint.End(ep.ErrLeft)
	}
}

// Drain implements [progress.Member]. All that a peer has published before it went is read.
func (l *Lane) Drain() bool {
	l.last = min(l.last, l.peer.sent.Load())
	return l.endpoint.HasLinks()
}

// noteSize follows whatever may have made a ring grow.
func (l *Lane) noteSize() {
	if !l.reviewTimer.IsSet() && l.grown() {
		l.endpoint.SetBulk(true)
		l.reviewTimer.Within(ep.ReviewPeriod)
	}
}

func (l *Lane) grown() bool { return l.out.size() > baseSize || l.in.size() > baseSize }

// review shrinks the rings to what the last period needed.
func (l *Lane) review() {
	l.out.trim()
	l.in.trim()
	l.endpoint.SetBulk(l.grown())
	l.noteSize()
	l.endpoint.Slot().MarkDirty()
}

// Probe implements [ep.Lane]. There is nothing to ask: the peer's death would have closed the socket.
func (*Lane) Probe() {}

// Has implements [ep.Lane]. What has been published outlives this process, and its exit ends each stream.
func (l *Lane) Has(upTo uint64, _ ep.Stage) bool { return upTo <= l.published || upTo == ep.AllFrames }

// Hurry implements [ep.Lane].
func (*Lane) Hurry(uint64, ep.Stage) {}

// SetIdle implements [ep.Lane].
func (*Lane) SetIdle(bool) {}

// Status implements [ep.Lane].
func (l *Lane) Status() ep.LaneStatus {
	return ep.LaneStatus{Heard: l.shard.Now(), Complete: l.complete, RingBytes: l.out.size(), RoundTrip: l.roundTrip.Last()}
}

// Disconnect implements [progress.Member].
func (*Lane) Disconnect() (closer func()) { return nil }

// Release implements [progress.Member].
func (*Lane) Release() {}

// Close implements [progress.Member].
func (l *Lane) Close() {
	if l.endpoint.Err() != ep.ErrLeft { //nolint:errorlint // Nothing wraps it.
		l.out.mine.ended.Store(1)
	}
	l.bell.socket.HangUp()
	l.complete = !l.deaf && l.in.received == l.last
	l.release()
}

// release frees all but the socket. It also serves a lane that is never started.
func (l *Lane) release() {
	l.deaf = true
	l.in.close()
	l.out.close()
}
