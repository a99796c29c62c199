package ep

import (
	"runtime"
	"runtime/metrics"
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
	if timeout != never {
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

// A Spin learns whether polling pays for one kind of wait. After each failure
// in a row, it sits out twice as many waits.
type Spin struct {
	Limit         time.Duration // not above zero means never
	skip, penalty uint8
}

func (sp *Spin) due() bool {
	if sp == nil || sp.Limit <= 0 {
		return false
	}
	if sp.skip > 0 {
		sp.skip--
		return false
	}
	return true
}

func (sp *Spin) record(paid bool) {
	if paid {
		sp.penalty /= 2
	} else {
		sp.skip, sp.penalty = sp.penalty/2, min(2*sp.penalty+1, 127)
	}
}

func (s *shard) wait(w *Waiter, deadline Time, sp *Spin) {
	// The caller looks at its state again after this, so a Wake is not lost.
	defer w.state.Store(waiterIdle)
	if s.flushTouched(); w.woken() || s.retired {
		return
	}
	if !s.spinning && sp.due() {
		if s.spin(w, deadline, sp); w.woken() {
			s.counters.Spins++
			return
		}
	}
	timeout := never
	if deadline != 0 {
		timeout = deadline - s.clock()
	}
	s.counters.Sleeps++
	s.parked++
	s.unlock()
	w.sleep(timeout)
	s.mu.Lock()
	s.parked--
}

const (
	// A spinner gives way to other threads, one of which may be its peer's,
	// and looks for other goroutines, at these intervals.
	yieldEvery = 2 * time.Microsecond
	lookEvery  = 5 * time.Microsecond
	// soloRun is how long waits may all end in spins when there is only one P.
	// Go polls the network only when a goroutine sleeps.
	soloRun = time.Millisecond
)

// spinners counts the goroutines that are spinning, in all shards.
var spinners atomic.Int32

// spin polls the shard until w is woken or polling stops being worth it.
func (s *shard) spin(w *Waiter, deadline Time, sp *Spin) {
	start := s.clock()
	runnable, procs := s.gauge.read()
	if procs == 1 && start-s.gauge.sleptAt > soloRun {
		s.gauge.sleptAt = start
		return
	}
	defer spinners.Add(-1)
	if spinners.Add(1) > int32(procs+1)/2 || runnable {
		sp.record(false)
		return
	}

	if s.spinning = true; s.armed {
		s.armed = false
		s.domain.Disarm()
	}
	stop := after(start, sp.Limit)
	now, yielded, looked := start, start, start
	for !runnable && now < stop && (deadline == 0 || now < deadline) {
		found := s.progress()
		if w.woken() {
			break
		}
		s.mu.Unlock()
		if !found && now-yielded >= yieldEvery {
			yieldThread()
			yielded = now
		}
		if now = s.clock(); found {
			stop = after(now, sp.Limit) // It is working, not waiting.
		}
		if now-looked >= lookEvery {
			runnable, _ = s.gauge.read()
			looked = now
		}
		s.mu.Lock()
	}
	s.spinning, s.spunAt = false, now
	sp.record(w.woken() && now < stop)
}

// A gauge asks the runtime how busy it is. Only a shard's spinner uses it.
type gauge struct {
	samples [2]metrics.Sample
	sleptAt Time
}

func (g *gauge) read() (runnable bool, procs int) {
	g.samples[0].Name, g.samples[1].Name = "/sched/goroutines/runnable:goroutines", "/sched/gomaxprocs:threads"
	metrics.Read(g.samples[:])
	if g.samples[0].Value.Kind() != metrics.KindUint64 || g.samples[1].Value.Kind() != metrics.KindUint64 {
		return false, runtime.GOMAXPROCS(0)
	}
	return g.samples[0].Value.Uint64() > 0, int(g.samples[1].Value.Uint64())
}
