package progress

import (
	"sync/atomic"
	"time"
)

// A Waiter is where one goroutine at a time waits for something to change.
// The zero value is ready to use.
type Waiter struct {
	state   atomic.Int32
	ch      chan struct{} // It is made when the waiter first parks.
	timer   *time.Timer
	next    *Waiter // in Shard.woken
	counted *poller // among whose resuming it is
}

const (
	waiterIdle = iota
	waiterWoken
	waiterParked
)

// Wake ends the current or else the next wait. It is for callers that do not
// hold the shard's lock: see [Shard.Wake].
func (w *Waiter) Wake() {
	if w.markWoken() {
		w.unpark()
	}
}

// markWoken reports whether w is parked. The caller must then unpark it.
func (w *Waiter) markWoken() bool { return !w.woken() && w.state.Swap(waiterWoken) == waiterParked }

func (w *Waiter) woken() bool { return w != nil && w.state.Load() == waiterWoken }

func (w *Waiter) unpark() { w.ch <- struct{}{} }

// markParked reports false if w has been woken. Otherwise park must follow.
func (w *Waiter) markParked() bool {
	if w.ch == nil {
		w.ch = make(chan struct{}, 1)
	}
	return w.state.CompareAndSwap(waiterIdle, waiterParked)
}

func (w *Waiter) park(timeout time.Duration) {
	if timeout != Never {
		if w.timer == nil {
			w.timer = time.AfterFunc(timeout, w.Wake)
		} else {
			w.timer.Reset(timeout)
		}
		defer w.timer.Stop()
	}
	<-w.ch
}

// Wake ends the current or else the next wait on w. The lock must be held.
// A parked goroutine is unparked once it is free, since that can take a system call.
func (s *Shard) Wake(w *Waiter) {
	if !w.markWoken() {
		return
	}
	w.counted = &s.poller
	s.poller.resuming.Add(1)
	if s.woken == nil {
		s.woken = w
	} else {
		s.lastWoken.next = w
	}
	s.lastWoken = w
}

// Wait returns when w is woken or the deadline, if not zero, has passed. It may return earlier.
// If that has lately paid, it first polls for up to spin. It takes the lock.
func (s *Shard) Wait(w *Waiter, deadline Time, cause Cause, spin time.Duration) {
	// The caller looks at its state again after this, so a Wake is not lost.
	defer w.state.Store(waiterIdle)
	if w.woken() || !s.pollFor(w, deadline, cause, min(spin, time.Second)) {
		return
	}
	defer s.poller.parked.Add(-1)
	timeout := Never
	if deadline != 0 {
		timeout = deadline - s.Now()
	}
	if w.park(timeout); w.counted != nil { // Its home may have moved meanwhile.
		w.counted.resuming.Add(-1)
		w.counted = nil
	}
}
