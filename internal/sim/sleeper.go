package sim

import (
	"cmp"
	"math"
	"runtime"
	"slices"
	"time"
)

// A sleeper is a goroutine that waits for the loop to resume it.
type sleeper struct {
	process *Process // which is nil for a scenario's own goroutines
	delay   time.Duration
	resume  chan struct{}

	// Goroutines that stop between two steps do so in an order that Go's scheduler picks.
	// These put them in one that does not depend on it.
	key   uint64
	stack [12]uintptr
}

func newSleeper(p *Process, key uint64, delay time.Duration) *sleeper {
	s := &sleeper{process: p, key: key, delay: delay, resume: make(chan struct{})}
	runtime.Callers(3, s.stack[:])
	return s
}

// Sleep is [time.Sleep] for a scenario's goroutine that belongs to no process. No other such goroutine may have the same key.
func (w *World) Sleep(key uint64, d time.Duration) { w.sleep(newSleeper(nil, key, d)) }

// SleepSteps is Sleep until the loop has made so many further steps, or for limit at most. Steps
// come thickest while the library is at work, so a fault that follows is likely to interrupt that.
func (w *World) SleepSteps(key uint64, steps int, limit time.Duration) {
	w.Sleep(key, 0) // Goroutines that start together must add their events in the loop's order.
	s := newSleeper(nil, key, 0)
	w.mu.Lock()
	w.triggers = append(w.triggers, trigger{w.steps + steps, s})
	w.after(limit, func() { w.fireTriggers(func(t trigger) bool { return t.sleeper == s }) })
	w.mu.Unlock()
	<-s.resume
}

func (w *World) fireTriggers(due func(trigger) bool) {
	w.triggers = slices.DeleteFunc(w.triggers, func(t trigger) bool {
		if due(t) {
			w.arrive(t.sleeper)
		}
		return due(t)
	})
}

func (w *World) sleep(s *sleeper) {
	w.mu.Lock()
	w.arrive(s)
	w.mu.Unlock()
	<-s.resume
}

// arrive has the loop resume s after its delay. It needs the lock.
func (w *World) arrive(s *sleeper) {
	w.arrivals = append(w.arrivals, s)
	w.poke()
}

// admitArrivals gives each goroutine that has stopped since the last step its time to go on.
func (w *World) admitArrivals() {
	w.fireTriggers(func(t trigger) bool { return t.steps <= w.steps })
	slices.SortStableFunc(w.arrivals, func(a, b *sleeper) int {
		return cmp.Or(cmp.Compare(a.key, b.key), slices.Compare(a.stack[:], b.stack[:]))
	})
	for _, s := range w.arrivals {
		w.after(s.delay+w.hiccup(), func() {
			if s.process == nil || !s.process.holds(s) {
				close(s.resume)
			}
		})
		s.delay = 0 // A paused process admits it again.
	}
	w.arrivals = w.arrivals[:0]
}

// A cond is where goroutines wait in a fake system call. The world's lock guards it.
type cond struct{ sleepers []*sleeper }

// never is the time of a deadline that has not been set.
const never = time.Duration(math.MaxInt64)

// wait releases the world's lock until broadcast is called or the time has come, and may return earlier.
func (c *cond) wait(p *Process, key uint64, until time.Duration) {
	w, s := p.world, newSleeper(p, key, 0)
	c.sleepers = append(c.sleepers, s)
	if until != never {
		w.after(until-w.Now(), func() {
			if slices.Contains(c.sleepers, s) {
				c.broadcast(w)
			}
		})
	}
	w.mu.Unlock()
	<-s.resume
	w.mu.Lock()
}

func (c *cond) broadcast(w *World) {
	for _, s := range c.sleepers {
		w.arrive(s)
	}
	c.sleepers = nil
}

// at converts a deadline to the world's time.
func (w *World) at(deadline time.Time) time.Duration {
	if deadline.IsZero() {
		return never
	}
	return deadline.Sub(w.start)
}
