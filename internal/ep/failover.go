package ep

import (
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// An endpoint outlives its fabric on its control sockets. The dialer then connects a fresh endpoint, on
// the same adapters or on others, and once that has got in, both ends give its lane to the old one.

// failover is what an endpoint knows of the loss of its fabric.
type failover struct {
	spares bool   // Another pair of adapters may lead to the peer.
	rescue func() // It is the dialer's, and follows each loss.
	moving bool   // The listener may be giving the endpoint a new lane at this moment.

	lost     atomic.Bool
	regained func() // It is nil unless a stream has been told of the loss.
}

// rescuing reports whether the dialer is looking for another lane, which is not worth it without a link.
func (f *failover) rescuing() bool { return f.rescue != nil && f.lost.Load() }

// ExpectFailover says whether e has spares. The dialer also names what connects another lane, which is called after each loss.
func (e *Endpoint) ExpectFailover(spares bool, rescue func()) {
	e.failover.spares, e.failover.rescue = spares, rescue
	if e.failover.rescuing() {
		rescue()
	}
}

// HasSpares reports whether another pair of adapters may lead to the peer.
func (e *Endpoint) HasSpares() bool { return e.failover.spares }

// CanLeavePath reports whether this end could do anything about a path that has died.
func (e *Endpoint) CanLeavePath() bool { return e.failover.spares && e.failover.rescue != nil }

// Lost reports whether e has lost its fabric, and has yet to return to one. It needs no lock.
func (e *Endpoint) Lost() bool { return e.failover.lost.Load() }

// Broken reports whether e's lane has no fabric.
func (e *Endpoint) Broken() bool { return e.lane.Status().Broken }

// Moving reports whether the lane has to stay on its socket, since the listener may close the fabric with messages unread.
func (e *Endpoint) Moving() bool { return e.failover.moving }

// NoteFabricLost says that the lane has only its control sockets left, and that the peer has not merely exited.
func (e *Endpoint) NoteFabricLost(why error) {
	f := &e.failover
	if f.moving || e.state == ended {
		return
	}
	if !f.lost.Swap(true) {
		for _, l := range e.linksInOrder() {
			if l.stream != nil && f.regained == nil {
				f.regained = l.stream.LostFabric(why)
			}
		}
	}
	if f.rescue != nil {
		f.rescue()
		if len(e.links) == 0 {
			e.Retire()
		}
	}
}

// NoteOnFabric says that the lane's messages go by the fabric again.
func (e *Endpoint) NoteOnFabric() {
	f := &e.failover
	if f.lost.Store(false); f.regained != nil {
		f.regained()
		f.regained = nil
	}
}

// setMoving takes the lock.
func (e *Endpoint) setMoving(moving bool) {
	e.home.Lock()
	defer e.home.FlushAndUnlock()
	if e.failover.moving = moving; e.IsOpen() {
		e.slot.MarkDirty()
		if !moving && e.Broken() { // The listener has closed it for a move that has failed, or it is the new one.
			e.NoteFabricLost(ErrPeerLostFabric)
		}
	}
}

// TakeLane gives e the lane of a fresh endpoint that has its control sockets, and ends that. It takes both locks.
// The listener passes vouch, which sends the fresh endpoint's last step. TakeLane reports false if either has ended.
func (e *Endpoint) TakeLane(fresh *Endpoint, vouch func()) (moved bool) {
	progress.WithBoth(e.home, fresh.home, func() {
		defer fresh.End(ErrHungUp)
		if e.IsOpen() {
			e.slot.Drain()
		}
		if vouch != nil && e.IsOpen() {
			vouch()
			fresh.Flush()
		}
		if moved = e.IsOpen() && fresh.IsOpen(); moved {
			e.exchangeLanes(fresh, vouch == nil)
		}
	})
	return moved
}

func (e *Endpoint) exchangeLanes(fresh *Endpoint, leads bool) {
	from, to := e.Shard(), fresh.Shard()
	e.SetBulk(false)
	e.home.MoveTo(to)
	fresh.home.MoveTo(from)
	e.lane, fresh.lane = fresh.lane, e.lane
	e.slot, fresh.slot = fresh.slot, e.slot
	e.slot.SetMember(e)
	fresh.slot.SetMember(fresh)
	e.slot.MarkDirty()
	e.lane.(Spiller).Succeed(fresh.lane.(Spiller), leads)
	if e.shared && len(e.links) == 0 && e.IsOpen() {
		e.noteIdle(true)
	}
}
