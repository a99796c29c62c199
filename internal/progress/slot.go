package progress

import "github.com/fabricnet/fabricnet/internal/ofi"

// A Member is an endpoint that a shard drives. Its methods are called with the
// shard's lock held. Only Close may release it for a while.
type Member interface {
	// OnCompletion takes the completion of its operation op, as given to [Slot.Op].
	OnCompletion(op int, c ofi.Completion)
	OnEvent(ofi.Event)
	// Flush posts what it can. It follows [Slot.MarkDirty] and [Slot.Retry].
	Flush()
	// Tick is called at the time given to [Slot.Schedule], or a little later.
	Tick(now Time)
	// Drain comes before each poll after [Slot.End], and reports whether it still wants completions.
	Drain() bool
	// Close closes its libfabric endpoint. It is the last call.
	Close()
}

// A Slot is a member's place in a shard. Its methods need the shard's lock.
type Slot struct {
	shard    *Shard
	member   Member
	index    int
	endpoint uintptr // what the member's events carry
	due      Time    // when Member.Tick is to be called

	dirty     bool // It is in shard.dirty.
	refused   bool // It is in shard.refused.
	awaiting  bool // It counts in shard.awaiting.
	dialing   bool // It counts in shard.dialing.
	active    bool // It counts in shard.active.
	listening bool // It counts in shard.listening.
	ending    bool // It is, or has been, in shard.ending.

	// A slot is busy during [Slot.Blocking].
	busy, flushWaits, closeWaits bool
}

// Admit turns a reservation into a slot. The lock must be held.
func (s *Shard) Admit(m Member) *Slot {
	slot := &Slot{shard: s, member: m, index: len(s.slots), due: Never}
	if len(s.slots) < s.size {
		s.slots = append(s.slots, slot)
	} else {
		slot.index = s.freeSlots.Pop()
		s.slots[slot.index] = slot
	}
	slot.SetActive(true)
	return slot
}

// Bind has the member get the events that name the endpoint.
func (sl *Slot) Bind(endpoint uintptr) {
	sl.endpoint = endpoint
	sl.shard.byEndpoint[sl.endpoint] = sl
}

// Op returns the domain's number for the member's operation op, which is below
// twice the provider's depth.
func (sl *Slot) Op(op int) int { return sl.index*sl.shard.opsPerSlot + op }

// MarkDirty asks for a flush, by the time the lock is released or, under load,
// on the shard's next round.
func (sl *Slot) MarkDirty() {
	sl.shard.flushesAsked++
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

// SetAwaiting records whether the member waits for something that only polling
// brings. One that has asked for a retry does.
func (sl *Slot) SetAwaiting(awaiting bool) {
	setCounted(&sl.awaiting, &sl.shard.awaiting, awaiting || sl.refused && !sl.ending)
}

// SetDialing records whether a failure that names no endpoint may be the member's.
func (sl *Slot) SetDialing(dialing bool) { setCounted(&sl.dialing, &sl.shard.dialing, dialing) }

// SetListening records whether the member's peer may ask for something that no
// waiter of the shard's expects. A caller in doubt gets no lease then.
func (sl *Slot) SetListening(listening bool) {
	setCounted(&sl.listening, &sl.shard.listening, listening)
}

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

// Schedule asks for a Member.Tick at the given time, unless one is due sooner.
func (sl *Slot) Schedule(at Time) {
	sl.due = min(sl.due, at)
	sl.shard.schedule(at)
}

// End asks for the member to be drained and closed. It is called once.
func (sl *Slot) End() {
	sl.ending = true
	if sl.busy {
		sl.closeWaits = true
	} else {
		sl.shard.ending = append(sl.shard.ending, sl)
	}
}

// Blocking is [Shard.Blocking] for a call on the member's libfabric endpoint.
// The member is neither flushed nor closed meanwhile.
func (sl *Slot) Blocking(f func()) {
	if sl.ending {
		// The slot is queued for closing, so whoever got the lock would close the endpoint under f.
		f()
		return
	}
	sl.busy = true
	sl.shard.Blocking(f)
	sl.busy = false
	if sl.flushWaits {
		sl.flushWaits = false
		sl.MarkDirty()
	}
	if sl.closeWaits {
		sl.closeWaits = false
		sl.End()
	}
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

// close frees everything but the slot's index.
func (sl *Slot) close() {
	s := sl.shard
	delete(s.byEndpoint, sl.endpoint)
	if sl.dialing && s.orphans > 0 {
		s.orphans-- // It may have been this one's.
	}
	sl.SetDialing(false)
	sl.SetAwaiting(false)
	sl.SetListening(false)
	sl.member.Close()
	sl.SetActive(false)
}
