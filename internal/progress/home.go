package progress

import "sync/atomic"

// A Home leads to the shard whose lock guards something that can move to another shard, as an endpoint
// does when it gets a new lane. Whoever holds the lock can count on that shard until it lets go.
type Home struct {
	shard atomic.Pointer[Shard]
	ended bool // Its timers fire no more.
}

// NewHome returns a home in the shard. It needs no lock.
func (s *Shard) NewHome() *Home {
	h := new(Home)
	h.shard.Store(s)
	return h
}

// Shard returns where the home is now. It needs no lock.
func (h *Home) Shard() *Shard { return h.shard.Load() }

// Lock takes the lock of the home's shard.
func (h *Home) Lock() {
	for {
		s := h.Shard()
		if s.Lock(); h.Shard() == s {
			return
		}
		s.Unlock()
	}
}

// Unlock is [Shard.Unlock].
func (h *Home) Unlock() { h.Shard().Unlock() }

// FlushAndUnlock is [Shard.FlushAndUnlock].
func (h *Home) FlushAndUnlock() { h.Shard().FlushAndUnlock() }

// End stops the home's timers for good.
func (h *Home) End() {
	h.ended = true
	for _, t := range h.Shard().timers.of(h) {
		t.Stop()
	}
}

// MoveTo takes the home and its timers to another shard. It needs both locks.
func (h *Home) MoveTo(to *Shard) {
	from := h.Shard()
	h.shard.Store(to)
	for _, t := range from.timers.of(h) {
		from.timers.move(t, &to.timers)
	}
}

// WithBoth calls f with the locks of both homes. No other code holds two shards' locks.
func WithBoth(a, b *Home, f func()) {
	for done := false; !done; {
		ofA, ofB := a.Shard(), b.Shard()
		first, second := ofA, ofB
		if first.id > second.id {
			first, second = second, first
		}
		first.Lock()
		if second != first {
			second.LockAtOnce()
		}
		if done = a.Shard() == ofA && b.Shard() == ofB; done {
			f()
		}
		if second != first {
			second.FlushAndUnlock()
		}
		first.FlushAndUnlock()
	}
}
