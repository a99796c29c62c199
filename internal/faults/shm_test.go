//go:build linux

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func needShm(t *testing.T) {
	t.Helper()
	if !onShm() {
		t.Skip("applies to shm only")
	}
}

func needRoot(t *testing.T) {
	t.Helper()
	if os.Geteuid() != 0 {
		testenv.Missing(t, "needs root, to be two users or to mount")
	}
}

func ownMounts(cmd *exec.Cmd) { cmd.SysProcAttr.Unshareflags |= syscall.CLONE_NEWNS }

// withOwnShm is isolate with an empty /dev/shm of the given size.
func withOwnShm(t *testing.T, size string) bool {
	t.Helper()
	needShm(t)
	needRoot(t)
	if !isolate(t, ownMounts) {
		return false
	}
	mountShm(t, size)
	return true
}

func mountShm(t *testing.T, size string) {
	t.Helper()
	require.NoError(t, syscall.Mount("tmpfs", "/dev/shm", "tmpfs", 0, "size="+size))
}

var shmThenKernel = providers("shm", "kernel")

// requireFallback expects a working connection that has passed over shm.
func requireFallback(t *testing.T, addr, reason string) {
	t.Helper()
	c := dialWith(t, shmThenKernel, addr)
	require.Equal(t, "kernel", c.Info().Provider)
	require.Contains(t, c.Info().Skipped[0].Reason, reason)
	require.NoError(t, exchange(c, 64*kib))
}

func TestAnotherUsersListenerIsReachedOnTheNextProvider(t *testing.T) {
	needShm(t)
	needRoot(t)
	p := startPeer(t, script{Config: shmThenKernel}, unprivileged)
	requireFallback(t, p.addr, "no listener of this user's")
}

func TestAnotherUserCannotCaptureOrBlockAPortByItsName(t *testing.T) {
	needShm(t)
	needRoot(t)
	first := testenv.Listen(t)
	addr := first.Addr().(*net.TCPAddr)
	require.NoError(t, first.Close())
	squatter := startPeer(t, script{Squat: fmt.Sprintf("@fabricnet/0/127.0.0.1/%d", addr.Port)}, unprivileged)

	_, err := tryDial(testenv.Config(), addr.String())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	serve(t, listenAt(t, testenv.Config(), addr.String()), echo)
	require.NoError(t, visit(addr.String(), 64*kib))
	_, err = (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen(t.Context(), "tcp", addr.String())
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	squatter.kill(t) // It fails if the squatter heard anything.
	require.NoError(t, visit(addr.String(), 64*kib))
}

func TestAnotherReleaseIsReachedOnTheNextProvider(t *testing.T) {
	needShm(t)
	dirs := filepath.SplitList(os.Getenv("FABRICNET_TEST_LIBDIRS"))
	if len(dirs) == 0 {
		t.Skip("needs another libfabric; make test-versions runs this")
	}
	p := startPeer(t, script{Config: shmThenKernel}, withEnv("LD_LIBRARY_PATH="+dirs[0]))
	requireFallback(t, p.addr, "one release on both ends")
}

func TestListenerWithAnotherDevShmIsReachedOnTheNextProvider(t *testing.T) {
	if !withOwnShm(t, "64g") {
		return
	}
	p := startPeer(t, script{Config: shmThenKernel}, ownMounts)
	mountShm(t, "64g")
	requireFallback(t, p.addr, "another /dev/shm")
}

func TestSmallDevShmIsPassedOver(t *testing.T) {
	if !withOwnShm(t, "1m") {
		return
	}
	requireFallback(t, startPeer(t, script{Config: shmThenKernel}).addr, "free in /dev/shm")
}

func TestNothingStaysInDevShm(t *testing.T) {
	if !withOwnShm(t, "64g") {
		return
	}
	empty := func() error {
		files, err := os.ReadDir("/dev/shm")
		return errors.Join(err, atMost("files in /dev/shm", len(files), 0))
	}
	p := startPeer(t, script{})
	require.NoError(t, exchange(dial(t, p.addr), kib))
	require.NoError(t, empty(), "while connected")

	// Each peer is killed at another point of its first handshake.
	for delay := time.Duration(0); delay < 12*time.Millisecond; delay += time.Millisecond {
		p := startPeer(t, script{})
		visited := background(func() error { return visit(p.addr, kib) })
		time.Sleep(delay)
		p.kill(t)
		_ = await(t, visited, patience()) // It may have been quick enough.
		eventually(t, patience(), empty)
	}
}

// A flooding peer spends most of its time inside libfabric, so some of these
// stop or die there, holding whatever it locks.
func TestStoppedOrKilledPeerStallsNoOther(t *testing.T) {
	t.Parallel()
	healthy := dial(t, startPeer(t, script{}).addr)
	random := rand.New(rand.NewPCG(1, 1))
	for round := range count(8, 2) {
		p := startPeer(t, script{Role: flooding})
		c := dial(t, p.addr)
		read := background(func() error { discard(c); return nil })
		written := background(func() error { return new(flow).write(c, 1<<40) })
		time.Sleep(time.Duration(random.IntN(30)) * time.Millisecond)
		if round%2 == 0 {
			p.pause(t)
			require.NoError(t, exchange(healthy, 256*kib))
			require.NoError(t, c.SetDeadline(time.Now()))
			requireTimeout(t, await(t, written, patience()))
			p.kill(t)
		} else {
			p.kill(t)
			require.Error(t, await(t, written, patience()))
		}
		require.NoError(t, await(t, read, patience()))
		require.NoError(t, await(t, background(c.Close), patience()))
		require.NoError(t, exchange(healthy, 256*kib))
	}
}
