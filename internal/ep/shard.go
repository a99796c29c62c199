package ep

import (
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
)

// A shard is one domain, its pool and its channels, behind one lock.
type shard struct {
	provider *Provider
	device   string
	domain   ofi.Domain
	traits   ofi.Traits
	depth    int // of every queue: a power of two
	clock    func() Time
	group    *group
	// expecting, if set, reports whether a completion is due that no wake-up will announce.
	expecting func() bool
	reserved  int // seats taken or promised; group.mu guards it

	mu         sync.Mutex
	pool       *ring.Pool
	seats      []*channel
	freeSeats  ring.Ring[int] // reused last, so that a stale completion finds nobody
	capacity   int
	byEndpoint map[uintptr]*channel
	counters   Counters

	touched ring.Ring[*channel] // to flush
	refused []*channel          // to flush after the next poll
	ending  []*channel          // to reap

	// dialing counts the dials in handshake, and orphans the failures that
	// the provider has reported without saying whose they are.
	dialing, orphans int
	orphanCode       ofi.Code

	polledAt  Time // when a poll last found something
	eventsDue bool
	eventsAt  Time // when they were last read
	due       Time // the earliest timer
	trimAt    Time
	retireAt  Time

	completions [64]ofi.Completion
	posts       []ofi.Post

	engine
}

func newShard(p *Provider, device string, d ofi.Domain, seats int) *shard {
	s := &shard{
		provider: p, device: device, domain: d, traits: d.Traits(), depth: p.spec.Depth,
		clock: Now, capacity: seats, byEndpoint: make(map[uintptr]*channel),
		due: never, trimAt: never, retireAt: never,
	}
	s.pool = ring.NewPool(d, s.traits.Pins)
	s.engine = engine{armed: true, alarm: never}
	return s
}

// seatChannel needs a reservation, so there is room.
func (s *shard) seatChannel(c *channel) {
	if len(s.seats) < s.capacity {
		c.seat, s.seats = len(s.seats), append(s.seats, c)
		return
	}
	c.seat = s.freeSeats.Pop()
	s.seats[c.seat] = c
}

// progress polls once and acts on what it finds. It reports whether that was anything.
func (s *shard) progress() bool {
	found := s.poll()
	if s.eventsDue {
		found = s.readEvents() || found
	}
	for _, c := range s.refused {
		c.refused = false
		c.touch()
	}
	clear(s.refused)
	s.refused = s.refused[:0]
	s.flushTouched()
	s.reap()
	return found
}

func (s *shard) poll() bool {
	n := s.domain.Poll(s.completions[:])
	s.counters.Calls++
	if s.unsettled = n == len(s.completions); n == 0 {
		return false
	}
	s.counters.Completions += int64(n)
	s.polledAt, s.retry = s.clock(), 0
	for _, e := range s.completions[:n] {
		if seat := int(e.Op) / (2 * s.depth); e.Op >= 0 && seat < len(s.seats) && s.seats[seat] != nil {
			s.seats[seat].onCompletion(int(e.Op)&(2*s.depth-1), e)
		}
	}
	return true
}

func (s *shard) readEvents() (found bool) {
	s.eventsAt = s.clock()
	// On newer tcp providers, reading events moves data too.
	s.eventsDue, s.unsettled = false, s.unsettled || s.provider.spec.KernelSockets
	for {
		e, ok := s.domain.Event()
		if !ok {
			break
		}
		found = true
		s.polledAt = s.clock()
		if e.Kind == ofi.Woken { // A peer can keep these coming, and the lock must not wait.
			s.eventsDue = true
			break
		}
		if c := s.byEndpoint[e.Endpoint]; c != nil {
			c.onEvent(e)
		} else if e.Endpoint == 0 && e.Kind == ofi.Failed {
			if s.orphans >= s.dialing {
				break // It is the queue's own failure, and may repeat for ever.
			}
			s.orphans, s.orphanCode = s.orphans+1, e.Code
		}
	}
	// Once the other dials have ended, the failures can only be these dials'.
	if s.orphans > 0 && s.orphans >= s.dialing {
		s.orphans = 0
		for _, c := range s.seats {
			if c != nil && c.dialing {
				c.onEvent(ofi.Event{Kind: ofi.Failed, Code: s.orphanCode})
			}
		}
	}
	return found
}

func (s *shard) flushTouched() {
	for s.touched.Len() > 0 {
		c := s.touched.Pop()
		c.touched = false
		c.flush()
	}
}

// reap closes the channels that are ending. Nothing is reposted while it
// empties the queues, so that does end.
func (s *shard) reap() {
	for len(s.ending) > 0 {
		// A disconnect can be reported ahead of the data that came before it.
		batch := s.ending
		s.ending = nil
		for _, c := range batch {
			for len(c.links) > 0 && !c.deaf && s.poll() {
			}
			c.close()
		}
		// Entries for closed endpoints must be gone before their seats and
		// addresses can mean anyone else.
		for s.poll() {
		}
		s.readEvents()
		for _, c := range batch {
			s.seats[c.seat] = nil
			s.freeSeats.Push(c.seat)
			s.unreserve()
		}
		s.scheduleTrim()
		s.flushTouched()
	}
}

func (s *shard) schedule(at Time) { s.due = min(s.due, at) }

func (s *shard) scheduleTrim() {
	if s.trimAt == never {
		s.trimAt = coarse(s.clock(), reviewPeriod)
		s.schedule(s.trimAt)
	}
}

// tick runs the timers that are due.
func (s *shard) tick(now Time) {
	s.due = never
	for _, c := range s.seats {
		switch {
		case c == nil || c.state >= ending:
		case now >= c.due:
			c.tick(now)
		default:
			s.schedule(c.due)
		}
	}
	if now >= s.trimAt {
		if s.trimAt = never; s.pool.Trim() {
			s.scheduleTrim()
		}
	}
	s.flushTouched()
	s.reap()
	if now >= s.retireAt {
		s.retire()
	}
	s.schedule(min(s.trimAt, s.retireAt))
}

// retireDelay keeps an empty shard for the next of a run of short connections.
// An RDM session's shard cannot be used again.
const retireDelay = 100 * time.Millisecond

// unreserve gives up a seat.
func (s *shard) unreserve() {
	if s.group.release(s) {
		s.scheduleRetire()
	}
}

func (s *shard) scheduleRetire() {
	if s.retireAt = s.clock(); !s.provider.spec.RDM || s.busy() {
		s.retireAt += retireDelay
	}
	s.schedule(s.retireAt)
}

func (s *shard) busy() bool {
	inUse, _ := s.pool.Count()
	return inUse > 0 || s.spinning
}

// retire marks the shard for closing, if it is still empty.
func (s *shard) retire() {
	s.retireAt = never
	if s.busy() {
		if len(s.byEndpoint) == 0 {
			s.scheduleRetire() // A reader is still copying from a loan.
		}
		return
	}
	s.retired = s.group.remove(s)
}
