package ep

import (
	"errors"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

type channelState uint8

const (
	connecting channelState = iota
	open
	ending // it sends no more, and waits for the shard to reap it
	closed
)

// A channel is one endpoint and the links that it carries.
type channel struct {
	shard *shard
	ep    ofi.Endpoint
	seat  int
	state channelState
	err   error // why it is ending
	peer  uint64

	links map[uint32]*Link
	// shared is set on RDM, where the channel outlives any one link.
	shared bool
	// A shared channel ends once it has had no link for idleLimit.
	idleLimit time.Duration
	idleAt    Time

	dialing bool
	// opened reports the handshake's outcome once, with the lock held.
	opened    func(error)
	openBy    Time
	onClose   func()
	due       Time // the earliest of its own timers and its links'
	heard     Time
	ringBytes int

	receiver
	sender
	sizer

	touched bool // it is in shard.touched
	needy   bool // it counts in shard.needy
}

// newChannel takes a seat and the channel's own buffers, before there is an
// endpoint, so that a listener can still refuse with a reason.
func (s *shard) newChannel() (*channel, error) {
	c := &channel{shard: s, links: make(map[uint32]*Link, 1), due: never, openBy: never, idleAt: never}
	c.sizer = sizer{size: ring.MinBuf, depth: ownReceives, reviewAt: never}
	for i := range ownReceives + ownSends {
		buf, err := s.pool.Reserve()
		if err != nil {
			c.releaseBuffers()
			return nil, err
		}
		c.ringBytes += len(buf.Bytes)
		if i < ownReceives {
			c.spareReceives = append(c.spareReceives, buf)
		} else {
			c.spareSends = append(c.spareSends, buf)
		}
	}
	s.seatChannel(c)
	return c, nil
}

// bind gives the channel its endpoint, and posts its first receives.
func (c *channel) bind(ep ofi.Endpoint) error {
	c.ep = ep
	c.shard.byEndpoint[ep.ID()] = c
	if err := ep.Enable(); err != nil || c.shared { // RDM has to know its peer first.
		return err
	}
	c.replenish()
	return c.err
}

func (c *channel) addLink(id uint32, attach Attach) *Link {
	l := &Link{shard: c.shard, c: c, id: id, due: never, Device: c.shard.device}
	c.links[id] = l
	c.shard.counters.Links++
	l.Stream = attach(l)
	return l
}

// touch has the shard flush the channel when it next hands over or polls.
func (c *channel) touch() {
	if !c.touched {
		c.touched = true
		c.shard.touched.Push(c)
	}
}

// setNeedy records whether the channel waits for something that only polling brings.
func (c *channel) setNeedy(needy bool) {
	if needy != c.needy {
		if c.needy = needy; needy {
			c.shard.needy++
		} else {
			c.shard.needy--
		}
	}
}

func (c *channel) schedule(at Time) {
	c.due = min(c.due, at)
	c.shard.schedule(at)
}

func (c *channel) tick(now Time) {
	c.due = never
	if now >= c.openBy {
		c.end(errNoAnswer())
	}
	if now >= c.idleAt {
		if c.idleAt = never; len(c.links) == 0 {
			c.end(errHungUp)
		}
	}
	if now >= c.reviewAt {
		c.review()
	}
	for _, l := range c.links {
		if now >= l.due && c.state == open {
			l.due = never
			l.Stream.Tick(now)
		}
		if l.due > now {
			c.schedule(l.due)
		}
	}
	c.schedule(min(c.openBy, c.reviewAt, c.idleAt))
}

// probe asks the peer's process for an answer and, if the last probe got none,
// asks the transport too: a paused process cannot answer, but its kernel or
// its adapter can.
func (c *channel) probe() {
	now := c.shard.clock()
	if c.ackAsked > c.acked || c.askAck {
		if c.shard.provider.spec.RDMAProbes {
			c.rdmaProbeDue = true
		}
		// The kernel counts in ticks: the same answer must not look ever newer.
		const tick = 20 * time.Millisecond
		if silence, ok := c.ep.Silence(); ok && now-silence > c.heard+tick {
			c.heard = now - silence
		}
	} else {
		c.askAck = true
	}
	c.touch()
}

// hangUp follows the local close of a link.
func (c *channel) hangUp(id uint32) {
	if !c.shared {
		c.end(errHungUp)
		return
	}
	c.hangUps.Push(id)
	c.touch()
}

func (c *channel) watchIdle() {
	if c.shared && len(c.links) == 0 {
		c.idleAt = after(c.shard.clock(), c.idleLimit)
		c.schedule(c.idleAt)
	}
}

var errHungUp = errors.New("closed by this end")

// end stops the channel. Its links still get the messages that have arrived.
func (c *channel) end(err error) {
	if c.state >= ending {
		return
	}
	if c.state == connecting {
		c.deaf = true
	}
	c.state, c.err, c.openBy = ending, err, never
	c.shard.ending = append(c.shard.ending, c)
}

// close frees everything but the seat. Buffers go back only once the endpoint
// is closed: nothing else says that the provider has let go of them.
func (c *channel) close() {
	c.state = closed
	if c.ep != nil {
		delete(c.shard.byEndpoint, c.ep.ID())
		c.ep.Close()
	}
	c.releaseBuffers()
	c.setGrown(false)
	c.setNeedy(false)
	if c.dialing && c.shard.orphans > 0 {
		c.shard.orphans-- // It may have been this one's.
	}
	c.report(c.err)
	for _, l := range c.links {
		l.end(c.err)
	}
	if c.onClose != nil {
		c.onClose()
	}
}

// Operations are numbered by seat, then receives before sends, then by their
// count modulo the queue's depth.
func (c *channel) receiveOp(n uint64) int {
	depth := c.shard.depth
	return 2*depth*c.seat + int(n)&(depth-1)
}

func (c *channel) sendOp(n uint64) int { return c.receiveOp(n) + c.shard.depth }

// onCompletion takes the completion of the channel's operation op. It believes
// only those that name an operation in flight, of the right kind.
func (c *channel) onCompletion(op int, e ofi.Completion) {
	depth := c.shard.depth
	switch {
	case c.state == closed:
	case op < depth:
		if i := (op - int(c.received)) & (depth - 1); i < c.receives.Len() && (e.Recv || e.Code != 0) {
			c.onReceive(c.receives.At(i), e)
		}
	default:
		if i := (op - int(c.retired)) & (depth - 1); i < c.sends.Len() && (!e.Recv || e.Code != 0) {
			c.onSend(i, e)
		}
	}
}
