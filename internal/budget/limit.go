package budget

import (
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"sync/atomic"
)

const limitEnv = "FABRICNET_MEMORY"

// defaultLimit grows with the memory that the process may use, since a large host serves more busy peers.
func defaultLimit(memory int64) int64 { return max(memory/16, 1<<30) }

// A limit is the most bytes that a host may register. It reads the environment on
// first use, so that importing the library costs nothing.
type limit struct {
	load  sync.Once
	bytes atomic.Int64
	// envErr says that the variable is malformed. It holds until the program sets the limit.
	envErr     error
	overridden atomic.Bool
}

func (l *limit) get() int64 {
	l.load.Do(func() {
		var bytes int64
		bytes, l.envErr = limitFromEnv()
		l.bytes.Store(bytes)
	})
	return l.bytes.Load()
}

func (l *limit) swap(bytes int64) int64 {
	l.get()
	l.overridden.Store(true)
	return l.bytes.Swap(bytes)
}

func (l *limit) check() error {
	if l.get(); l.overridden.Load() {
		return nil
	}
	return l.envErr
}

// limitFromEnv returns the limit that the environment sets, or else the default.
func limitFromEnv() (int64, error) {
	text := os.Getenv(limitEnv)
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "":
		return defaultLimit(usableMemory()), nil
	case "unlimited", "infinity", "max", "off": // These are the words of ulimit, systemd, cgroups and GOMEMLIMIT.
		return math.MaxInt64, nil
	}
	limit, ok := parseSize(text)
	if !ok {
		return defaultLimit(0), fmt.Errorf("%s=%q is not a size: write it as 268435456, 256MiB, 1.5GiB or unlimited", limitEnv, text)
	}
	return limit, nil
}

// ErrLimit matches the errors of both limits on memory.
var ErrLimit = errors.New("a memory limit is reached")

type limitError struct{ error }

func (e limitError) Unwrap() error      { return e.error }
func (limitError) Is(target error) bool { return target == ErrLimit }
