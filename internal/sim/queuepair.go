package sim

import (
	"syscall"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// A queuePair carries messages as an RDMA adapter does. It reads a buffer only as the message
// arrives, needs a receive for each, and forgets what is under way when it closes.
type queuePair struct {
	*endpoint
	unacked    []message
	progressAt time.Duration // when the oldest of those began to wait
	watching   bool
	failed     bool
}

func (q *queuePair) send(m message) bool {
	if len(q.unacked) >= 2*q.domain.spec.Depth {
		return false
	}
	q.transmit(m, len(m.Buf), func(peer *endpoint) {
		if !m.injected {
			q.domain.checkRegistered(m.Post)
		}
		if len(peer.receives) == 0 {
			q.world().faultf("%v has sent a message for which no receive was posted", q.domain.process)
			return
		}
		peer.receive(m.Buf)
	})
	return true
}

// transmit has arrive called at the peer's adapter, which then acknowledges the message.
func (q *queuePair) transmit(m message, size int, arrive func(peer *endpoint)) {
	if len(q.unacked) == 0 {
		q.progressAt = q.world().Now()
	}
	q.unacked = append(q.unacked, m)
	if q.failed {
		q.fail(ofi.Canceled)
		return
	}
	q.watch()
	q.out().send(size, func() bool {
		if peer := q.peer(); q.works() && peer.carrier.(*queuePair).works() {
			arrive(peer)
			peer.out().signal(q.acknowledge)
		}
		return true
	})
}

func (q *queuePair) works() bool { return !q.severed && !q.failed }

func (q *queuePair) acknowledge() {
	if !q.works() {
		return
	}
	m := q.unacked[0]
	q.unacked, q.progressAt = q.unacked[1:], q.world().Now()
	if !m.injected {
		q.domain.complete(ofi.Completion{Op: int32(m.Op)})
	}
}

// watch gives the connection up once the adapter has tried for long enough.
func (q *queuePair) watch() {
	w := q.world()
	if w.RetryLimit == 0 || q.watching || len(q.unacked) == 0 || !q.works() {
		return
	}
	if w.Now() >= q.progressAt+w.RetryLimit {
		q.fail(ofi.Code(syscall.ETIMEDOUT))
		return
	}
	q.watching = true
	w.after(q.progressAt+w.RetryLimit-w.Now(), func() {
		q.watching = false
		q.watch()
	})
}

// fail puts the queue pair in its error state. libfabric discards the failure of an injected message.
func (q *queuePair) fail(code ofi.Code) {
	q.failed = true
	for _, m := range q.unacked {
		if !m.injected {
			q.domain.complete(ofi.Completion{Op: int32(m.Op), Code: code})
		}
		code = ofi.Canceled
	}
	q.unacked = nil
	q.cancelReceives()
}

func (q *queuePair) posted() {
	if q.failed {
		q.cancelReceives()
	}
}

// peerHungUp may leave the operations posted, as some drivers do.
func (q *queuePair) peerHungUp() {
	q.report(ofi.Event{Kind: ofi.Disconnected})
	if q.world().rand.IntN(2) == 0 {
		q.fail(ofi.Canceled)
	}
}

func (*queuePair) sever()                         {}
func (*queuePair) Silence() (time.Duration, bool) { return 0, false }
func (*queuePair) Acknowledged() uint64           { return 0 }
func (*queuePair) Flushed() bool                  { return false }
