// Package backlog is the queue in which a listener's connections wait for Accept.
//
// A fabric has no queue of its own, so it reserves a place before it answers a client.
// The kernel has one, so its connections are fed in one at a time, and the rest stay there.
package backlog

import (
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// graceTime is how long Accept may go on taking connections after [Queue.CloseLater].
const graceTime = 2 * time.Second

// A Queue joins a listener's providers to its Accept calls. Any goroutine may call its
// methods, also under a shard's lock unless they wait.
type Queue struct {
	size     int
	registry *metrics.Registry

	mu       sync.Mutex
	changed  sync.Cond // on mu, for any change below
	ready    []result
	reserved int // fabric connections in handshake or in ready
	feeders  int // calls of Feed that may yet add a connection

	// eager is set while control sockets are expected. They must not wait in the kernel behind plain clients.
	eager bool

	deadline time.Time
	timer    *time.Timer

	calls     int // for a feeder, so far: by Accept, or for a control socket
	accepting int // those of them that have not returned

	closing bool // No provider listens any more, so Accept ends once nothing is left.
	closed  bool
}

// A result is what one call of Accept returns.
type result struct {
	conn     transport.Conn
	err      error
	reserved bool // The connection holds one of the queue's places.
}

// New returns a queue with so many places. The registry lists the connections that arrive.
func New(size int, registry *metrics.Registry) *Queue {
	q := &Queue{size: size, registry: registry}
	q.changed.L = &q.mu
	return q
}

// Accept waits for the next connection.
func (q *Queue) Accept() (transport.Conn, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.calls++
	q.accepting++
	defer func() { q.accepting-- }()
	q.changed.Broadcast() // A feeder that has met an error waits for this call.
	for {
		switch {
		case q.closed, q.closing && len(q.ready)+q.reserved+q.feeders == 0:
			return nil, net.ErrClosed
		case !q.deadline.IsZero() && !time.Now().Before(q.deadline):
			return nil, os.ErrDeadlineExceeded
		case len(q.ready) > 0:
			r := q.ready[0]
			q.ready[0], q.ready = result{}, q.ready[1:]
			if r.reserved {
				q.reserved--
			}
			if !r.reserved || q.closing {
				q.changed.Broadcast() // A feeder may wait for its turn, or another Accept for the end.
			}
			return r.conn, r.err
		}
		q.changed.Wait()
	}
}

// SetDeadline sets the deadline for blocked and future calls of Accept.
func (q *Queue) SetDeadline(t time.Time) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return net.ErrClosed
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	q.deadline = t
	if !t.IsZero() {
		// From here on the monotonic clock counts, as it does for the timer.
		now := time.Now()
		q.deadline = now.Add(t.Sub(now))
		q.timer = time.AfterFunc(t.Sub(now), func() { q.update(func() {}) })
	}
	return nil
}

// update makes a change, and wakes all who wait for one.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.changed.Broadcast()
}

// Reserve takes a place for a handshake, or reports that none is free. Deliver or Release must follow.
func (q *Queue) Reserve() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.reserved >= q.size {
		return false
	}
	q.reserved++
	return true
}

// Release gives back the place of a handshake that has failed.
func (q *Queue) Release() { q.update(func() { q.reserved-- }) }

// Deliver queues a connection that holds a place. It reports false if the queue has closed.
func (q *Queue) Deliver(c transport.Conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.push(result{conn: c, reserved: true})
}

// Feed starts a goroutine that queues what next returns, until that is [io.EOF] or the
// queue closes. Errors reach Accept too, so it reports EMFILE as package net does, and
// its caller sets the pace of the next try.
func (q *Queue) Feed(next func() (transport.Conn, error)) {
	q.update(func() { q.feeders++ })
	go func() {
		defer q.update(func() { q.feeders-- })
		for {
			switch c, err := next(); {
			case errors.Is(err, io.EOF), err != nil && !q.offerError(err):
				return
			case err == nil && !q.offer(c):
				reset(c)
				return
			}
		}
	}()
}

// offer queues a feeder's connection once its previous one has been taken.
// It reports false if the queue has closed.
func (q *Queue) offer(c transport.Conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !q.closed && (!q.eager || len(q.ready) >= q.size) && slices.ContainsFunc(q.ready, func(r result) bool { return !r.reserved }) {
		q.changed.Wait()
	}
	return q.push(result{conn: c})
}

// SetEager says whether feeders go on until the queue is full.
func (q *Queue) SetEager(eager bool) {
	q.update(func() {
		if q.eager = eager; eager {
			q.calls++ // A control socket needs the feeder as Accept does.
		}
	})
}

// Add queues a connection that a feeder has been keeping aside. No shard's lock may be held.
func (q *Queue) Add(c transport.Conn) {
	q.mu.Lock()
	queued := q.push(result{conn: c})
	q.mu.Unlock()
	if !queued {
		reset(c)
	}
}

// offerError gives err only to an Accept that is waiting now, because the shortage may be over
// by a later call. Otherwise it waits for that call or for a control socket, so that the feeder tries again then.
// It reports false if the queue has closed.
func (q *Queue) offerError(err error) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.accepting > len(q.ready) {
		return q.push(result{err: err})
	}
	for calls := q.calls; !q.closed && !q.closing && q.calls == calls; {
		q.changed.Wait()
	}
	return !q.closed
}

func (q *Queue) push(r result) bool {
	if q.closed {
		return false
	}
	if r.conn != nil {
		q.registry.AddAccepted(r.conn)
	}
	q.ready = append(q.ready, r)
	q.changed.Broadcast()
	return true
}

// An outageError tells Accept's caller that no provider is serving. It is
// temporary because the providers keep trying to bind again.
type outageError struct{ error }

func (e outageError) Unwrap() error { return e.error }
func (outageError) Temporary() bool { return true }

// ReportOutage has the next Accept return err, unless that has something else to return.
func (q *Queue) ReportOutage(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.ready) == 0 {
		q.push(result{err: outageError{err}})
	}
}

// EndOutage withdraws that error if no Accept has taken it, since a feeder would wait behind it.
func (q *Queue) EndOutage() {
	q.update(func() {
		q.ready = slices.DeleteFunc(q.ready, func(r result) bool {
			_, outage := r.err.(outageError) //nolint:errorlint // ReportOutage queues it bare.
			return outage
		})
	})
}

// CloseLater follows the closing of the providers. It leaves Accept a while to take the
// connections that are left.
func (q *Queue) CloseLater() {
	q.update(func() { q.closing = true })
	time.AfterFunc(graceTime, q.Close)
}

// Close ends the calls of Accept, and resets the connections that are waiting. No shard's lock may be held.
func (q *Queue) Close() {
	var left []result
	q.update(func() {
		q.closed, left, q.ready = true, q.ready, nil
		if q.timer != nil {
			q.timer.Stop()
		}
	})
	for _, r := range left {
		if r.conn != nil {
			q.registry.Remove(r.conn)
			reset(r.conn)
		}
	}
}

// reset drops a connection that no program has seen, so its errors have no audience.
func reset(c transport.Conn) {
	_ = c.SetLinger(0)
	_ = c.Close()
}
