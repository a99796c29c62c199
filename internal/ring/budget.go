package ring

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

const (
	limitEnv     = "FABRICNET_MEMORY"
	defaultLimit = 1 << 30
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
	registered, pinned atomic.Int64
}

// budget returns the ledger. It reads the environment on first use, so that
// importing costs nothing.
func budget() *ledger {
	l := &theLedger
	l.load.Do(func() {
		l.limit.Store(defaultLimit)
		l.locked.Store(lockedLimit())
		text := os.Getenv(limitEnv)
		if limit, ok := parseSize(text); ok {
			l.limit.Store(limit)
		} else if text != "" {
			l.limitErr = fmt.Errorf("%s=%q is not a size: write it as 268435456, 256MiB or 1GiB", limitEnv, text)
		}
	})
	return l
}

// queueShare is the part of the locked-memory limit that is left to the queues,
// which hardware pins too.
func (l *ledger) queueShare() int64  { return l.locked.Load() / 8 }
func (l *ledger) pinnedLimit() int64 { return l.locked.Load() - l.queueShare() }

// QueueAllowance returns the bytes that completion queues may pin for the sake
// of speed. As much again is left to the endpoints' queues.
func QueueAllowance() int64 { return budget().queueShare() / 2 }

// underHalf reports whether size more bytes would leave half of the budget free.
func (l *ledger) underHalf(size int64, pins bool) bool {
	return l.registered.Load()+size <= l.limit.Load()/2 && (!pins || l.pinned.Load()+size <= l.pinnedLimit()/2)
}

var errHalfUsed = errors.New("half of the registered-memory budget is in use")

func (l *ledger) take(bytes int, pins, needed bool) error {
	size := int64(bytes)
	if !needed && !l.underHalf(size, pins) {
		return errHalfUsed // A busy connection asks again for each message, so this takes no lock.
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if needed && pins {
		l.locked.Store(lockedLimit()) // The user may have followed the advice.
	}
	switch {
	case l.limitErr != nil:
		return l.limitErr
	case !needed && !l.underHalf(size, pins):
		return errHalfUsed
	case l.registered.Load()+size > l.limit.Load():
		return fmt.Errorf("the registered-memory limit of %s is reached: raise it with %s or fabricnet.SetMemoryLimit: %w",
			formatSize(l.limit.Load()), limitEnv, syscall.ENOMEM)
	case pins && l.pinned.Load()+size > l.pinnedLimit():
		return LockedMemoryError(syscall.ENOMEM)
	}
	l.add(size, pins)
	return nil
}

func (l *ledger) give(size int, pins bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.add(-int64(size), pins)
}

func (l *ledger) add(size int64, pins bool) {
	l.registered.Add(size)
	if pins {
		l.pinned.Add(size)
	}
}

// LockedMemoryError names the likely cause of a failure to pin memory.
func LockedMemoryError(err error) error {
	limit := lockedLimit()
	if limit == math.MaxInt64 {
		return err
	}
	return fmt.Errorf("the locked-memory limit (RLIMIT_MEMLOCK) of %s is reached: "+
		"raise it with ulimit -l, systemd's LimitMEMLOCK or the capability IPC_LOCK: %w", formatSize(limit), err)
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
	return l.limit.Swap(bytes)
}

// Usage is the process's registered memory and its limits, in bytes.
type Usage struct{ Registered, Limit, PinnedLimit int64 }

// ReadUsage returns the current Usage.
func ReadUsage() Usage {
	l := budget()
	return Usage{l.registered.Load(), l.limit.Load(), min(l.limit.Load(), l.pinnedLimit())}
}

// parseSize reads a whole number with an optional unit. K, KB and KiB all
// mean 1024, and so on.
func parseSize(text string) (int64, bool) {
	text = strings.ToUpper(strings.TrimSpace(text))
	digits := strings.TrimRight(text, "KMGTIB ")
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n < 0 {
		return 0, false
	}
	unit := strings.TrimSpace(text[len(digits):])
	if unit == "" || unit == "B" {
		return n, true
	}
	for i, prefix := range []string{"K", "M", "G", "T"} {
		if shift := 10 * (i + 1); unit == prefix || unit == prefix+"B" || unit == prefix+"I" || unit == prefix+"IB" {
			return n << shift, n <= math.MaxInt64>>shift
		}
	}
	return 0, false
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
