package progress

import (
	"sync/atomic"
	"time"
)

// A Waiter is where one goroutine at a time waits for a stream to change.
// The zero value is ready to use.
type Waiter struct {
	state atomic.Int32
	ch    chan struct{} // made at the first sleep
	timer *time.Timer
}

const (
	waiterIdle = iota
	waiterWoken
	waiterAsleep
)

// Wake ends the current or else the next Wait. It needs no lock.
func (w *Waiter) Wake() {
	if w.state.Load() != waiterWoken && w.state.Swap(waiterWoken) == waiterAsleep {
		w.ch <- struct{}{}
	}
}

func (w *Waiter) woken() bool { return w.state.Load() == waiterWoken }

func (w *Waiter) sleep(timeout time.Duration) {
	if w.ch == nil {
		w.ch = make(chan struct{}, 1)
	}
	if timeout != Never {
		if w.timer == nil {
			w.timer = time.AfterFunc(timeout, w.Wake)
		} else {
			w.timer.Reset(timeout)
		}
		defer w.timer.Stop()
	}
	if w.state.CompareAndSwap(waiterIdle, waiterAsleep) {
		<-w.ch
	}
}

// Wait releases the lock until w is woken or the deadline, if not zero, has
// passed. It may return earlier. With a Spin it polls before it sleeps, for
// longer if many bytes are on their way.
func (s *Shard) Wait(w *Waiter, deadline Time, sp *Spin, bytes int) {
	// The caller looks at its state again after this, so a Wake is not lost.
	defer w.state.Store(waiterIdle)
	if !s.gathering {
		s.Flush()
	}
	if w.woken() || s.retired {
		return
	}
	if sp != nil {
		s.patience = sp.Limit / 4
		sp.transfer = time.Duration(bytes) / 2 // They move at about 2 GB/s.
	}
	if !s.spinning && !s.gathering && sp.due() {
		if s.spin(w, deadline, sp); w.woken() {
			s.counters[Spins]++
			return
		}
	}
	timeout := Never
	if s.sleptAt = s.clock(); deadline != 0 {
		timeout = deadline - s.sleptAt
	}
	s.counters[Sleeps]++
	s.parked++
	s.Unlock()
	w.sleep(timeout)
	s.mu.Lock()
	s.parked--
}
