package ring

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

const (
	limitEnv     = "FABRICNET_MEMORY"
	defaultLimit = 1 << 30
)

// budget counts the registered memory of all pools.
var budget ledger

type ledger struct {
	mu                 sync.Mutex
	ready              bool
	limit              int64
	limitErr           error // from a malformed limitEnv, until SetLimit overrides it
	locked             int64 // the locked-memory limit
	registered, pinned int64
}

// lock reads the environment on first use, so that importing costs nothing.
func (l *ledger) lock() {
	l.mu.Lock()
	if l.ready {
		return
	}
	l.ready, l.limit, l.locked = true, defaultLimit, lockedLimit()
	if text := os.Getenv(limitEnv); text != "" {
		if limit, ok := parseSize(text); ok {
			l.limit = limit
		} else {
			l.limitErr = fmt.Errorf("%s=%q is not a size: write it as 268435456, 256MiB or 1GiB", limitEnv, text)
		}
	}
}

// pinnedLimit leaves an eighth for the queues, which hardware pins too.
func (l *ledger) pinnedLimit() int64 { return l.locked - l.locked/8 }

func (l *ledger) underHalf(size int64, pins bool) bool {
	return l.registered+size <= l.limit/2 && (!pins || l.pinned+size <= l.pinnedLimit()/2)
}

func (l *ledger) roomy(pins bool) bool {
	l.lock()
	defer l.mu.Unlock()
	return l.underHalf(0, pins)
}

var errHalfUsed = errors.New("half of the registered-memory budget is in use")

func (l *ledger) take(bytes int, pins, needed bool) error {
	size := int64(bytes)
	l.lock()
	defer l.mu.Unlock()
	if needed && pins {
		l.locked = lockedLimit() // The user may have followed the advice.
	}
	switch {
	case l.limitErr != nil:
		return l.limitErr
	case !needed && !l.underHalf(size, pins):
		return errHalfUsed
	case l.registered+size > l.limit:
		return fmt.Errorf("the registered-memory limit of %s is reached: raise it with %s or fabricnet.SetMemoryLimit: %w",
			formatSize(l.limit), limitEnv, syscall.ENOMEM)
	case pins && l.pinned+size > l.pinnedLimit():
		return LockedMemoryError(syscall.ENOMEM)
	}
	l.registered += size
	if pins {
		l.pinned += size
	}
	return nil
}

func (l *ledger) give(size int, pins bool) {
	l.lock()
	defer l.mu.Unlock()
	l.registered -= int64(size)
	if pins {
		l.pinned -= int64(size)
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
	budget.lock()
	defer budget.mu.Unlock()
	previous := budget.limit
	if bytes >= 0 {
		budget.limit, budget.limitErr = bytes, nil
	}
	return previous
}

// Usage is the process's registered memory and its limits, in bytes.
type Usage struct{ Registered, Limit, PinnedLimit int64 }

// ReadUsage returns the current Usage.
func ReadUsage() Usage {
	budget.lock()
	defer budget.mu.Unlock()
	return Usage{budget.registered, budget.limit, min(budget.limit, budget.pinnedLimit())}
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
