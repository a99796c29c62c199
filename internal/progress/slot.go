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

	dirty   bool // It is in shard.dirty.
	refused bool // It is in shard.refused.
	dialing bool // It counts in chores.dialing.
	active  bool // It counts in shard.active.
	ending  bool // It is, or has been, in chores.ending.

	// A slot is busy during [Slot.Blocking].
	busy, flushWaits, closeWaits bool
}

// Admit turns a reservation into a slot. The lock must be held.
func (s *Shard) Admit(m Member) *Slot {
	slot := &Slot{shard: s, member: m, index: len(s.slots)}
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

// End asks for the member to be drained and closed. It is called once.
func (sl *Slot) End() {
	sl.ending = true
	sl.shard.timers.stopAllOf(sl)
	if sl.busy {
		sl.closeWaits = true
	} else {
		sl.shard.chores.ending = append(sl.shard.chores.ending, sl)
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
	if sl.dialing && s.chores.orphans > 0 {
		s.chores.orphans-- // It may have been this one's.
	}
	sl.SetDialing(false)
	sl.member.Close()
	sl.SetActive(false)
}
