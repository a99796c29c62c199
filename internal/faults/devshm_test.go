//go:build linux

package faults

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about shm's regions: the room for them, and their lifetime.

// fillShm takes all the room in the /dev/shm of withOwnShm, until free is called.
// It shrinks the file system to what is in use, which costs no memory.
func fillShm(t *testing.T) (free func()) {
	t.Helper()
	resize := func(blocks uint64) {
		require.NoError(t, unix.Mount("", "/dev/shm", "", unix.MS_REMOUNT, "nr_blocks="+strconv.FormatUint(blocks, 10)))
	}
	require.NoError(t, os.WriteFile("/dev/shm/filler", []byte{0}, 0o600)) // A size of zero means no limit.
	var fs unix.Statfs_t
	require.NoError(t, unix.Statfs("/dev/shm", &fs))
	resize(fs.Blocks - fs.Bfree)
	require.ErrorIs(t, os.WriteFile("/dev/shm/more", []byte{0}, 0o600), syscall.ENOSPC)
	return func() { resize(fs.Blocks) }
}

func TestConnectionOutlastsAFullDevShm(t *testing.T) {
	if !withOwnShm(t, "64g") {
		return
	}
	p := startPeer(t, script{Config: shmThenKernel})
	c := dial(t, p.addr)
	free := fillShm(t)

	// The queues go round, and fill as far as they can in both directions.
	for range 1500 {
		require.NoError(t, exchange(c, 1))
	}
	require.NoError(t, exchange(c, 4*mib))
	const size, writes = 2 * kib, promisedWindow / (2 * kib)
	p.pause(t)
	var out, in flow
	for range writes {
		require.NoError(t, out.write(c, size))
	}
	p.resume(t)
	require.NoError(t, in.read(c, writes*size))

	own := shmThenKernel
	own.Exclusive = true
	late := dialWith(t, own, p.addr)
	require.Equal(t, "kernel", late.Info().Provider)
	require.Contains(t, late.Info().Skipped[0].Reason, "free in /dev/shm")
	free()
	require.NoError(t, exchange(dialWith(t, exclusive(true), p.addr), kib))
}

// libfabric checks for room when it is asked for a path, and needs it only later.
func TestDevShmThatFillsWhileAnEndpointOpensFailsIt(t *testing.T) {
	if !withOwnShm(t, "64g") {
		return
	}
	p := testenv.Fabric(t)
	path, err := p.Resolve(netip.AddrPort{}, netip.MustParseAddrPort(testenv.Addr()))
	require.NoError(t, err)
	defer path.Free()
	path.SetName("fi_ns://region")
	domain, err := path.OpenDomain(progress.Ops(p, 1))
	require.NoError(t, err)
	defer domain.Close()
	endpoint, err := domain.Open(path)
	require.NoError(t, err)

	fillShm(t)
	err = endpoint.Enable()
	endpoint.Close()
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, "/dev/shm")
	require.NoFileExists(t, "/dev/shm/region")
}

// libfabric gives an endpoint the mapping of a peer in its own process, even
// after that peer has unmapped it.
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
