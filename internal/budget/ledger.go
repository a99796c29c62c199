package budget

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
)

// MinClaim is the least memory that is registered at a time.
const MinClaim = 64 << 10

// queueParts divides the locked-memory limit, to give the least part that is left to the
// adapters' queues. Their real size depends on the adapter, so it is measured too.
const queueParts = 8

// A Ledger counts registered memory against the host's limit and, where it is pinned, against
// the locked-memory limit. It is read without its lock, because the data path asks it for room.
type Ledger struct {
	limit *limit
	locks MemoryLocks
	// borrowers counts the endpoints that have more than their own buffers, and so share what may be lent.
	borrowers atomic.Int64

	readLocked sync.Once
	mu         sync.Mutex   // The mutex is held to change any field below.
	locked     atomic.Int64 // the locked-memory limit
	queues     atomic.Int64 // what the process has pinned besides our buffers, when last measured

	registered, pinned account

	// While a claim is being registered or deregistered, the kernel may or may not count it,
	// so the queues cannot be told from it.
	unsettled  int
	queuesOwed bool // The queues are to be measured once no claim is unsettled.
}

func (l *Ledger) init(limit *limit, locks MemoryLocks) { l.limit, l.locks = limit, locks }

// An account counts bytes: all of them, and those that endpoints cannot do without.
type account struct{ total, needed atomic.Int64 }

// lendable returns what may be lent under a limit. A quarter of the rest is for new endpoints.
func (a *account) lendable(limit int64) int64 { return max(limit-a.needed.Load(), 0) / 4 * 3 }

func (a *account) unlent(limit int64) int64 {
	return a.lendable(limit) - (a.total.Load() - a.needed.Load())
}

func (a *account) add(size int64, needed bool) {
	a.total.Add(size)
	if needed {
		a.needed.Add(size)
	}
}

// A Claim is one registration's part of the budget.
type Claim struct {
	Size int64
	// Pins is set if the provider pins the memory.
	Pins bool
	// Needed is set if an endpoint cannot do without the memory. Otherwise it is lent, for speed.
	Needed bool
}

// Total returns the bytes that are registered.
func (l *Ledger) Total() int64 { return l.registered.total.Load() }

// Locks returns the kernel's view of the memory that is pinned.
func (l *Ledger) Locks() MemoryLocks { return l.locks }

func (l *Ledger) lockedLimit() int64 {
	l.readLocked.Do(func() { l.locked.Store(l.locks.Limit()) })
	return l.locked.Load()
}

// PinnedLimit returns what the queues leave of the locked-memory limit.
func (l *Ledger) PinnedLimit() int64 {
	locked := l.lockedLimit()
	if locked == math.MaxInt64 {
		return locked
	}
	return max(locked-max(locked/queueParts, l.queues.Load()), 0)
}

// QueueAllowance returns the bytes that completion queues may pin for the sake
// of speed. As much again is left to the endpoints' queues.
func (l *Ledger) QueueAllowance() int64 { return l.lockedLimit() / queueParts / 2 }

// MeasureQueues takes what adapters have pinned for their queues out of the budget.
func (l *Ledger) MeasureQueues() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.measureQueues()
}

func (l *Ledger) measureQueues() {
	l.queuesOwed = l.unsettled > 0
	if !l.queuesOwed && l.lockedLimit() != math.MaxInt64 {
		l.queues.Store(l.locks.Pinned() - l.pinned.total.Load())
	}
}

// Lendable returns the bytes that may be lent in all.
func (l *Ledger) Lendable(pins bool) int64 { return l.tightest(pins, (*account).lendable) }

// Unlent returns the part of those that is not lent now.
func (l *Ledger) Unlent(pins bool) int64 { return l.tightest(pins, (*account).unlent) }

func (l *Ledger) tightest(pins bool, room func(a *account, limit int64) int64) int64 {
	n := room(&l.registered, l.limit.get())
	if pins {
		n = min(n, room(&l.pinned, l.PinnedLimit()))
	}
	return n
}

// AddBorrowers counts n more endpoints that borrow, or fewer if n is negative.
func (l *Ledger) AddBorrowers(n int64) { l.borrowers.Add(n) }

// Borrowers returns that count.
func (l *Ledger) Borrowers() int64 { return l.borrowers.Load() }

// FairShare returns the bytes that each of them may borrow.
func (l *Ledger) FairShare(pins bool) int {
	return int(min(l.Lendable(pins)/max(l.Borrowers(), 1), math.MaxInt32))
}

var errAllLent = errors.New("all the registered memory that may be lent is in use")

// Take makes the claim, and calls register for it without the lock.
func (l *Ledger) Take(c Claim, register func() error) error {
	if err := l.admit(c); err != nil {
		return err
	}
	err := register()
	l.settle(c, err == nil)
	return err
}

// Give ends the claim, and calls deregister for it without the lock.
func (l *Ledger) Give(c Claim, deregister func()) {
	l.mu.Lock()
	l.unsettled++
	l.mu.Unlock()
	deregister()
	l.settle(c, false)
}

func (l *Ledger) admit(c Claim) error {
	if !c.Needed && l.Unlent(c.Pins) < c.Size {
		return errAllLent // A busy connection asks again for each message, so this takes no lock.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.Needed && c.Pins {
		l.locked.Store(l.locks.Limit()) // The user may have raised it, as the error advises.
		l.measureQueues()
	}
	if err := l.limit.check(); err != nil {
		return err
	}
	switch limit := l.limit.get(); {
	case !c.Needed && l.Unlent(c.Pins) < c.Size:
		return errAllLent
	case l.Total()+c.Size > limit:
		return limitError{fmt.Errorf("the registered-memory limit of %s is reached: raise it with %s or fabricnet.SetMemoryLimit: %w",
			FormatSize(limit), limitEnv, syscall.ENOMEM)}
	case c.Pins && l.pinned.total.Load()+c.Size > l.PinnedLimit():
		return LockedMemoryError(l.locks, syscall.ENOMEM)
	}
	l.add(c.Size, c)
	l.unsettled++
	return nil
}

func (l *Ledger) settle(c Claim, registered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !registered {
		l.add(-c.Size, c)
	}
	l.unsettled--
	if l.queuesOwed {
		l.measureQueues()
	}
}

func (l *Ledger) add(size int64, c Claim) {
	l.registered.add(size, c.Needed)
	if c.Pins {
		l.pinned.add(size, c.Needed)
	}
}
