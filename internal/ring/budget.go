package ring

import (
	"errors"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"syscall"
)

// theLedger counts the registered memory of all pools.
var theLedger ledger

// A ledger is read without its lock, because the data path asks it for room.
type ledger struct {
	load sync.Once

	mu                 sync.Mutex // It is held to change any of these.
	limit              atomic.Int64
	limitErr           error        // It comes from a malformed limitEnv, until SetLimit overrides that.
	locked             atomic.Int64 // the locked-memory limit
	queues             atomic.Int64 // what the process has pinned besides our buffers, when last looked at
	registered, pinned account

	// While the kernel may or may not count a claim, the queues cannot be told from it.
	unsettled  int  // claims that are being registered or deregistered
	queuesOwed bool // The queues are to be measured when there is none.
}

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

// A claim is one arena's part of the budget.
type claim struct {
	size         int64
	pins, needed bool
}

// budget returns the ledger. It reads the environment on first use, so that
// importing costs nothing.
func budget() *ledger {
	l := &theLedger
	l.load.Do(func() {
		var limit int64
		limit, l.limitErr = limitFromEnv()
		l.limit.Store(limit)
		l.locked.Store(LockedLimit())
	})
	return l
}

// queueShare is the least part of the locked-memory limit that is left to the queues,
// which hardware pins too. Their size depends on the adapter, so it is measured.
func (l *ledger) queueShare() int64 { return l.locked.Load() / queueParts }

const queueParts = 8

// pinnedLimit returns what the queues leave of the locked-memory limit.
func (l *ledger) pinnedLimit() int64 {
	locked := l.locked.Load()
	if locked == math.MaxInt64 {
		return locked
	}
	return max(locked-max(l.queueShare(), l.queues.Load()), 0)
}

// QueueAllowance returns the bytes that completion queues may pin for the sake
// of speed. As much again is left to the endpoints' queues.
func QueueAllowance() int64 { return budget().queueShare() / 2 }

// NoteQueues takes what adapters have pinned for their queues out of the budget.
func NoteQueues() {
	l := budget()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.measureQueues()
}

func (l *ledger) measureQueues() {
	l.queuesOwed = l.unsettled > 0
	if !l.queuesOwed && l.locked.Load() != math.MaxInt64 {
		l.queues.Store(pinnedByProcess() - l.pinned.total.Load())
	}
}

// lendable returns the bytes that may be lent in all, and unlent those of them that are not.
func (l *ledger) lendable(pins bool) int64 { return l.tightest(pins, (*account).lendable) }
func (l *ledger) unlent(pins bool) int64   { return l.tightest(pins, (*account).unlent) }

func (l *ledger) tightest(pins bool, room func(a *account, limit int64) int64) int64 {
	n := room(&l.registered, l.limit.Load())
	if pins {
		n = min(n, room(&l.pinned, l.pinnedLimit()))
	}
	return n
}

// ErrLimit matches the errors of both limits on memory.
var ErrLimit = errors.New("a memory limit is reached")

type limitError struct{ error }

func (e limitError) Unwrap() error      { return e.error }
func (limitError) Is(target error) bool { return target == ErrLimit }

var errAllLent = errors.New("all the registered memory that may be lent is in use")

// take makes the claim, and calls register for it without the lock.
func (l *ledger) take(c claim, register func() error) error {
	if err := l.admit(c); err != nil {
		return err
	}
	err := register()
	l.settle(c, err == nil)
	return err
}

// give ends the claim, and calls deregister for it without the lock.
func (l *ledger) give(c claim, deregister func()) {
	l.mu.Lock()
	l.unsettled++
	l.mu.Unlock()
	deregister()
	l.settle(c, false)
}

func (l *ledger) admit(c claim) error {
	if !c.needed && l.unlent(c.pins) < c.size {
		return errAllLent // A busy connection asks again for each message, so this takes no lock.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.needed && c.pins {
		l.locked.Store(LockedLimit()) // The user may have followed the advice.
		l.measureQueues()
	}
	switch {
	case l.limitErr != nil:
		return l.limitErr
	case !c.needed && l.unlent(c.pins) < c.size:
		return errAllLent
	case l.registered.total.Load()+c.size > l.limit.Load():
		return limitError{fmt.Errorf("the registered-memory limit of %s is reached: raise it with %s or fabricnet.SetMemoryLimit: %w",
			formatSize(l.limit.Load()), limitEnv, syscall.ENOMEM)}
	case c.pins && l.pinned.total.Load()+c.size > l.pinnedLimit():
		return LockedMemoryError(syscall.ENOMEM)
	}
	l.add(c.size, c)
	l.unsettled++
	return nil
}

func (l *ledger) settle(c claim, registered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !registered {
		l.add(-c.size, c)
	}
	l.unsettled--
	if l.queuesOwed {
		l.measureQueues()
	}
}

func (l *ledger) add(size int64, c claim) {
	l.registered.add(size, c.needed)
	if c.pins {
		l.pinned.add(size, c.needed)
	}
}

// CheckLocked returns an error if the locked-memory limit has no room for a first endpoint.
func CheckLocked() error {
	if limit := LockedLimit(); limit-limit/queueParts < minArena {
		return LockedMemoryError(syscall.ENOMEM)
	}
	return nil
}

// LockedMemoryError names the likely cause of a failure to pin memory.
func LockedMemoryError(err error) error {
	limit := LockedLimit()
	if limit == math.MaxInt64 {
		return err
	}
	return limitError{fmt.Errorf("the locked-memory limit (RLIMIT_MEMLOCK) of %s is reached: "+
		"raise it with ulimit -l, systemd's LimitMEMLOCK or the capability IPC_LOCK: %w", formatSize(limit), err)}
}

// SetLimit sets the limit on registered memory unless bytes is negative, and
// returns the previous one.
func SetLimit(bytes int64) int64 {
	l := budget()
	l.mu.Lock()
	defer l.mu.Unlock()
	if bytes < 0 {
		return l.limit.Load()
	}
	l.limitErr = nil
	defer Windows.ease()
	return l.limit.Swap(bytes)
}

// Usage is the process's registered memory and its limits, in bytes.
type Usage struct{ Registered, Limit, PinnedLimit int64 }

// ReadUsage returns the current Usage.
func ReadUsage() Usage {
	l := budget()
	return Usage{l.registered.total.Load(), l.limit.Load(), min(l.limit.Load(), l.pinnedLimit())}
}

func formatSize(n int64) string {
	switch {
	case n >= 1<<20 && n%(1<<20) == 0:
		return fmt.Sprintf("%d MiB", n>>20)
	case n >= 1<<10 && n%(1<<10) == 0:
		return fmt.Sprintf("%d KiB", n>>10)
	}
	return fmt.Sprintf("%d bytes", n)
}
