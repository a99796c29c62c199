//go:build linux

package faults

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

const (
	kib = 1 << 10
	mib = 1 << 20

	// promisedWindow can always be written to a peer that does not read.
	promisedWindow = 256 * kib
	// overflow is more than any provider buffers, so writing it blocks.
	overflow = 64 * mib
	// probeInterval is the shortest keepalive that every provider honours.
	probeInterval = 200 * time.Millisecond
	// silenceLimit is when keepalive gives up at that interval.
	silenceLimit = 10 * probeInterval
)

func TestMain(m *testing.M) {
	if os.Getenv(childEnv) == peerChild {
		if err := runPeer(); err != nil {
			log.Fatal("peer: ", err)
		}
		return
	}
	// Parallel tests here mostly wait, so cores are the wrong default.
	// A seed reproduces what rapid finds, with no file left in the tree.
	if err := errors.Join(flag.Set("test.parallel", "6"), flag.Set("rapid.nofailfile", "true")); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// count picks a size for this run.
func count(full, short int) int {
	if testing.Short() {
		return short
	}
	return full
}

// scaled picks a number of connections: n, or few where each is a whole RDM
// endpoint, which takes tens of megabytes and of milliseconds.
func scaled(n, few int) int {
	if onRDM() && testenv.Exclusive() {
		return min(n, few)
	}
	return n
}

// stretch adapts a time limit to an emulated machine.
func stretch(d time.Duration) time.Duration { return d * time.Duration(count(1, 4)) }

// patience is how long anything may take before it counts as a hang.
func patience() time.Duration { return stretch(20 * time.Second) }

// background runs f in a goroutine. Its result goes to await.
func background(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func await(t testing.TB, done <-chan error, limit time.Duration) error {
	t.Helper()
	select {
	case err := <-done:
		return err
	case <-time.After(limit):
		t.Fatalf("still blocked after %v", limit)
		return nil
	}
}

// staysBlocked waits for d, and fails if any of the calls has returned by then.
func staysBlocked(t testing.TB, d time.Duration, calls ...<-chan error) {
	t.Helper()
	time.Sleep(d)
	for i, done := range calls {
		select {
		case err := <-done:
			t.Fatalf("call %d should be blocked, but returned %v", i, err)
		default:
		}
	}
}

// A fataler is a *testing.T or a *rapid.T.
type fataler interface {
	Helper()
	Fatalf(format string, args ...any)
}

// eventually polls check until it passes. It starts no goroutine, which a leak
// check would count.
func eventually(t fataler, limit time.Duration, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 20*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", limit, err)
		}
		time.Sleep(pause)
	}
}

func atMost[T int | int64](what string, got, limit T) error {
	if got > limit {
		return fmt.Errorf("%s: %d, want at most %d", what, got, limit)
	}
	return nil
}

func onKernel() bool { return testenv.Provider() == "kernel" }
func onShm() bool    { return testenv.Provider() == "shm" }
func onRDM() bool    { return strings.Contains(testenv.Provider(), ";ofi_rx") }

func needFabric(t testing.TB) {
	t.Helper()
	if onKernel() {
		t.Skip("does not apply to kernel TCP")
	}
}

func needLibfabric(t testing.TB) {
	t.Helper()
	if onKernel() || onShm() {
		t.Skipf("%s does not use libfabric", testenv.Provider())
	}
}

func needSharing(t testing.TB) {
	t.Helper()
	needFabric(t)
	if testenv.Exclusive() {
		t.Skip("applies to shared endpoints only")
	}
}

// needTCPHandshake skips unless a plain socket can take part in a handshake.
func needTCPHandshake(t testing.TB) {
	t.Helper()
	if onKernel() || onShm() || testenv.Provider() == "verbs" {
		t.Skipf("%s has no handshake on the TCP port", testenv.Provider())
	}
}

func needOwnRings(t testing.TB) {
	t.Helper()
	if onKernel() || onShm() || onRDM() {
		t.Skipf("a connection on %s has no rings of its own", testenv.Provider())
	}
}
