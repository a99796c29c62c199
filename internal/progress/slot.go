package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// A Member is an endpoint that a shard drives. Its methods are called with the
// shard's lock held.
type Member interface {
	// OnCompletion takes the completion of its operation op, as given to [Slot.Op].
	OnCompletion(op int, c ofi.Completion)
	OnEvent(ofi.Event)
	// Flush posts what it can. It follows [Slot.MarkDirty] and [Slot.Retry].
	Flush()
	// Drain comes before each poll after [Slot.Sever] and [Slot.End], and reports whether it still wants completions.
	Drain() bool
	// Disconnect follows the last Drain. It returns what closes its libfabric endpoint, or nil.
	// That runs without the lock if the domain is thread-safe.
	Disconnect() (closer func())
	// Release follows that.
	Release()
	// Close follows the Release for [Slot.End], and is the last call.
	Close()
}

// A Slot is a member's place in a shard. Its methods need the shard's lock.
type Slot struct {
	shard    *Shard
	member   Member
	timers   *Home
	index    int
	endpoint uintptr // what the member's events carry

	dirty   bool // It is in shard.dirty.
	refused bool // It is in shard.refused.
	dialing bool // It counts in chores.dialing.
	active  bool // It counts in shard.active.
	ending  bool // End has been called.
	deaf    bool // Its member has disconnected.

	// A slot is busy during [Slot.Call].
	busy, flushWaits, partingWaits bool
}

// Admit turns a reservation into a slot. The lock must be held.
func (s *Shard) Admit(m Member) *Slot {
	slot := &Slot{shard: s, member: m, timers: s.NewHome(), index: len(s.slots)}
	if len(s.slots) < s.size {
		s.slots = append(s.slots, slot)
	} else {
		slot.index = s.freeSlots.Pop()
		s.slots[slot.index] = slot
	}
	slot.SetActive(true)
	return slot
}

// NewTimer is [Home.NewTimer] for a timer that stays in this shard, and ends with the slot.
func (sl *Slot) NewTimer(fire func()) Timer { return sl.timers.NewTimer(fire) }

// SetMember gives the slot to another member.
func (sl *Slot) SetMember(m Member) { sl.member = m }

// Bind has the member get the events that name the endpoint.
func (sl *Slot) Bind(endpoint uintptr) {
	sl.endpoint = endpoint
	sl.shard.byEndpoint[sl.endpoint] = sl
}

// Op returns the domain's number for the member's operation op, which is below
// twice the provider's depth.
func (sl *Slot) Op(op int) int { return Ops(sl.shard.provider, sl.index) + op }

// MarkDirty asks for a flush, which [Shard.FlushAndUnlock] makes, or else the shard's goroutine.
func (sl *Slot) MarkDirty() {
	sl.shard.poller.writes++
	if !sl.dirty {
		sl.dirty = true
		sl.shard.dirty.Push(sl)
	}
}

// Retry asks for a flush after the next poll, because the provider has refused
// an operation.
func (sl *Slot) Retry() {
	if !sl.refused {
		sl.refused = true
		sl.shard.refused = append(sl.shard.refused, sl)
	}
}

// SetDialing records whether a failure that names no endpoint may be the member's.
func (sl *Slot) SetDialing(dialing bool) { setCounted(&sl.dialing, &sl.shard.chores.dialing, dialing) }

// setCounted sets a flag, and keeps count of the flags that are set.
func setCounted(flag *bool, count *int, to bool) {
	switch {
	case to && !*flag:
		*count++
	case !to && *flag:
		*count--
	}
	*flag = to
}

// Sever asks for the member's libfabric endpoint to be drained and closed. The member keeps its slot.
func (sl *Slot) Sever() {
	if sl.busy {
		sl.partingWaits = true
	} else {
		sl.shard.chores.ending = append(sl.shard.chores.ending, parting{sl, sl.ending})
	}
}

// End is Sever, and has the member closed too. It is called once.
func (sl *Slot) End() {
	sl.ending = true
	sl.timers.End()
	sl.Sever()
}

// Drain gives the member the completions that are waiting, for as long as it wants them.
func (sl *Slot) Drain() {
	for s := sl.shard; !sl.deaf && sl.member.Drain() && s.readCompletions(s.Now()); {
	}
}

// Call is [Shard.Call] for a call on the member's libfabric endpoint. The member is neither
// flushed nor closed meanwhile. If that has ended already, Call reports false and does not run f.
func (sl *Slot) Call(f func()) (ran bool) {
	s := sl.shard
	s.Lock()
	defer s.FlushAndUnlock()
	if sl.ending {
		return false
	}
	if !s.provider.Spec.ThreadSafe {
		f()
		return true
	}
	sl.busy = true
	s.Unlock()
	f()
	s.Lock()
	if sl.flushWaits {
		sl.MarkDirty()
	}
	if sl.busy = false; sl.partingWaits {
		sl.Sever()
	}
	sl.flushWaits, sl.partingWaits = false, false
	return true
}

func (sl *Slot) flush() {
	switch {
	case sl.ending:
	case sl.busy:
		sl.flushWaits = true
	default:
		sl.member.Flush()
	}
}

func (sl *Slot) disconnect() (closer func()) {
	s := sl.shard
	if !sl.deaf { // Otherwise another endpoint may have its address by now.
		delete(s.byEndpoint, sl.endpoint)
	}
	if sl.dialing && s.chores.orphans > 0 {
		s.chores.orphans-- // It may have been this one's.
	}
	sl.SetDialing(false)
	sl.deaf = true
	return sl.member.Disconnect()
}
