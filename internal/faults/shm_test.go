//go:build linux

package faults

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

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

var shmThenKernel = providers("shm", "kernel")

// requireFallback expects a working connection that has passed over shm.
func requireFallback(t *testing.T, addr, reason string) {
	t.Helper()
	c := dialWith(t, shmThenKernel, addr)
	require.Equal(t, "kernel", c.Info().Provider)
	require.Contains(t, c.Info().Skipped[0].Reason, reason)
	require.NoError(t, exchange(c, 64*kib))
}

func TestAnotherUserCannotCaptureAPortByItsName(t *testing.T) {
	needShm(t)
	needRoot(t)
	if !privateNetwork(t) {
		return
	}
	squatter := startPeer(t, script{Squat: "@fabricnet/" + strings.Replace(fixedAddr(), ":", "/", 1)}, unprivileged)
	_, err := tryDial(testenv.Config(), fixedAddr())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	_, err = (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen(t.Context(), "tcp", fixedAddr())
	require.ErrorContains(t, err, "a process of another user has the name")

	serve(t, listenAt(t, shmThenKernel, fixedAddr()), echo)
	requireFallback(t, fixedAddr(), "another user's")
	squatter.kill(t)
}

// requireBulk makes both rings grow.
func requireBulk(t *testing.T, addr string) {
	t.Helper()
	require.NoError(t, exchange(dial(t, addr), 8*mib))
}

func TestShmNeedsNeitherDevShmNorProc(t *testing.T) {
	needShm(t)
	needRoot(t)
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{})
	require.NoError(t, syscall.Chroot(t.TempDir()))
	require.NoError(t, os.Chdir("/"))
	require.NoDirExists(t, "/proc")
	requireBulk(t, p.addr)
	requireBulk(t, serve(t, testenv.Listen(t), echo))
}

func TestShmCrossesPIDNamespaces(t *testing.T) {
	needShm(t)
	needRoot(t)
	p := startPeer(t, script{}, func(cmd *exec.Cmd) {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWPID | syscall.CLONE_NEWIPC
		cmd.SysProcAttr.Pdeathsig = 0 // The child would not see its parent, and take it for dead.
	})
	c := dial(t, p.addr)
	require.NoError(t, exchange(c, 8*mib))
	p.kill(t)
	_, err := c.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}

func TestLockedProcessHoldsOnlyWhatItsRingsUse(t *testing.T) {
	needShm(t)
	needRoot(t)
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{})
	require.NoError(t, unix.Mlockall(unix.MCL_FUTURE))
	shared := func() error { return atMost("KiB of shared memory", self.status(t, "RssShmem"), 128) }
	c := dial(t, p.addr)
	require.NoError(t, errors.Join(exchange(c, kib), shared()))
	require.NoError(t, exchange(c, 8*mib))
	require.Error(t, shared())
	eventually(t, patience(), shared)
	require.NoError(t, exchange(c, 8*mib))
}

func TestStaticProgramWithoutCgoTalksToOneWithIt(t *testing.T) {
	needShm(t)
	program := filepath.Join(t.TempDir(), "static")
	build := exec.Command("go", "build", "-o", program, "../../fabricnet")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	out, err := build.CombinedOutput()
	require.NoError(t, err, "%s", out)

	cat := exec.Command(program, "cat", "--providers", "shm", serve(t, testenv.Listen(t), echo))
	cat.Stdin = bytes.NewReader(noise())
	out, err = cat.Output()
	require.NoError(t, err)
	require.True(t, bytes.Equal(noise(), out))
}

// The sender spends its time copying into its ring, so the kill comes at any point of that.
func TestKilledSenderLosesNothingThatItHadClosed(t *testing.T) {
	needShm(t)
	t.Parallel()
	const size = 60_000
	random := rand.New(rand.NewPCG(1, 1))
	for range count(20, 4) {
		conns := 2 + random.IntN(count(340, 40))
		receiver := startPeer(t, script{Role: checking, Size: size})
		sender := startPeer(t, script{Role: reporting, Size: size, Addr: receiver.addr, Dials: conns, Cued: true})
		receiver.pause(t)
		sender.cue(t)
		closed := 1 + random.IntN(conns)
		for range closed {
			require.Equal(t, "closed", sender.readLine(t))
		}
		sender.kill(t)
		receiver.resume(t)
		whole := 0
		for range conns {
			if line := receiver.readLine(t); line == "<nil>" {
				whole++
			} else {
				require.Contains(t, line, "EOF")
			}
		}
		require.GreaterOrEqual(t, whole, closed)
		receiver.kill(t)
	}
}

func TestListenerThatKeepsReopeningSurvivesItsOwnProcessDialing(t *testing.T) {
	needShm(t)
	if !privateNetwork(t) {
		return
	}
	const period = time.Second
	// The lifetimes grow, so that they end at every step of a handshake however slow that is.
	start := time.Now()
	lifetime := func() time.Duration { return rand.N(60*time.Millisecond + time.Since(start)/5) }
	var visits atomic.Int64
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	dialed := background(func() error {
		return repeat(4, 4, func(i int) error {
			for ctx.Err() == nil {
				// A dial that gives up closes its end at any point too.
				d := fabricnet.Dialer{Config: exclusive(i%2 == 0), Timeout: 2 * lifetime()}
				c, err := d.Dial("tcp", fixedAddr())
				if err != nil {
					time.Sleep(rand.N(time.Millisecond))
					continue
				}
				switch err := errors.Join(c.SetDeadline(time.Now().Add(patience())), exchange(c, 8*kib), c.Close()); {
				case err == nil:
					visits.Add(1)
				case errors.Is(err, os.ErrDeadlineExceeded):
					return err
				}
			}
			return nil
		})
	})
	for time.Since(start) < period || visits.Load() == 0 {
		require.Less(t, time.Since(start), period+patience(), "no dial got through")
		ln, err := (&fabricnet.ListenConfig{Config: testenv.Config()}).Listen(ctx, "tcp", fixedAddr())
		require.NoError(t, err)
		served := background(func() error { return acceptLoop(ln, echo) })
		time.Sleep(lifetime())
		require.NoError(t, ln.Close())
		require.ErrorIs(t, <-served, net.ErrClosed)
	}
	cancel()
	require.NoError(t, await(t, dialed, patience()))
	t.Log(visits.Load(), "visits")
}

// A flooding peer spends most of its time sending, so some of these
// stop or die in the middle of a message.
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
