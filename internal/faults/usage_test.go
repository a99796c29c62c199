//go:build linux

package faults

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A process is a process id, whose use of the machine can be read.
type process int

var self = process(os.Getpid())

func (p process) descriptors(t testing.TB) int {
	t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p))
	require.NoError(t, err)
	return len(entries)
}

func (p process) threads(t testing.TB) int  { return p.status(t, "Threads") }
func (p process) resident(t testing.TB) int { return p.status(t, "VmRSS") * kib }

func (p process) peakResident(t testing.TB) int { return p.status(t, "VmHWM") * kib }

func (p process) status(t testing.TB, field string) (n int) {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p))
	require.NoError(t, err)
	_, rest, _ := strings.Cut(string(text), "\n"+field+":")
	_, err = fmt.Sscan(rest, &n)
	require.NoError(t, err)
	return n
}

// cpu returns the time that the process has run, which load does not inflate.
func (p process) cpu(t testing.TB) time.Duration {
	t.Helper()
	clock := ^int32(p)<<3 | 2 // What clock_getcpuclockid returns.
	var ts unix.Timespec
	require.NoError(t, unix.ClockGettime(clock, &ts))
	return time.Duration(ts.Nano())
}

// holdings are the things that this process could leak.
type holdings struct {
	descriptors, goroutines           int
	connections, registered, buffered int64
}

func hold(t testing.TB) holdings {
	m := fabricnet.ReadMetrics()
	return holdings{self.descriptors(t), runtime.NumGoroutine(), m.Connections, m.RegisteredBytes, m.BufferedBytes}
}

// dropCaches closes the endpoints and shards that are kept for later dials.
func dropCaches() {
	host.Default().Fabrics.Sessions.CloseIdle()
}

// steady returns the holdings, without caches, once they have stood still for
// longer than an idle shard keeps its goroutine.
func steady(t testing.TB) holdings {
	t.Helper()
	last, since := hold(t), time.Now()
	eventually(t, patience(), func() error {
		dropCaches()
		if now := hold(t); now != last {
			last, since = now, time.Now()
		}
		if time.Since(since) < 250*time.Millisecond {
			return fmt.Errorf("still changing: %+v", last)
		}
		return nil
	})
	return last
}

// baseline is steady after a first connection, which loads what stays loaded.
func baseline(t testing.TB) holdings {
	t.Helper()
	ln := testenv.Listen(t)
	client := dial(t, ln.Addr().String())
	require.NoError(t, errors.Join(accept(t, ln).Close(), client.Close(), ln.Close()))
	return steady(t)
}

// restored waits until the process holds no more than h, but for its caches.
func (h holdings) restored(t testing.TB) {
	t.Helper()
	eventually(t, patience(), func() error {
		dropCaches()
		now := hold(t)
		return errors.Join(
			atMost("descriptors", now.descriptors, h.descriptors),
			atMost("goroutines", now.goroutines, h.goroutines),
			atMost("connections", now.connections, h.connections),
			atMost("registered bytes", now.registered, h.registered),
			atMost("buffered bytes", now.buffered, h.buffered),
		)
	})
}

// checkLeaks fails the test if, after its other cleanups, the process holds
// more than it does now.
func checkLeaks(t testing.TB) {
	t.Helper()
	before := baseline(t)
	t.Cleanup(func() {
		if !t.Failed() {
			before.restored(t)
		}
	})
}

// A cost is what this process's endpoints hold. On verbs they have no descriptors.
type cost struct {
	descriptors int
	buffers     int64
}

func costNow(t testing.TB) cost {
	t.Helper()
	return cost{self.descriptors(t), fabricnet.ReadMetrics().BuffersInUse}
}

// steadyCost is the cost once the process is at rest. It drops the caches.
func steadyCost(t testing.TB) cost {
	t.Helper()
	steady(t)
	return costNow(t)
}

func (c cost) within(limit cost) error {
	return errors.Join(atMost("descriptors", c.descriptors, limit.descriptors), atMost("buffers in use", c.buffers, limit.buffers))
}

// requireGoroutinesEnd gives the library as long as it promises after the last Close.
func requireGoroutinesEnd(t *testing.T, before int) {
	t.Helper()
	eventually(t, stretch(400*time.Millisecond), func() error { return atMost("goroutines", runtime.NumGoroutine(), before) })
}
