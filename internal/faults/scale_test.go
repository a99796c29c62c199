//go:build linux

package faults

import (
	"errors"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about more connections than could have an endpoint each.

// limitBoth lowers a limit of this process and of the peer, for good.
func limitBoth(t *testing.T, p *peer, resource int, limit uint64) {
	t.Helper()
	for _, id := range []process{self, p.process} {
		require.NoError(t, unix.Prlimit(int(id), resource, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	}
}

// useCrowd has a peer echo a byte on each of the connections of its script's Crowd.
func useCrowd(t *testing.T, conns []*fabricnet.Conn) {
	t.Helper()
	for i, c := range conns {
		require.NoError(t, errors.Join(c.SetDeadline(time.Now().Add(2*patience())), (&flow{seed: i}).write(c, 1)))
	}
	for i, c := range conns {
		require.NoError(t, (&flow{seed: i}).read(c, 1))
	}
}

func TestTensOfThousandsOfConnectionsCostNoDescriptor(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	if testenv.Provider() == "verbs" {
		t.Skip("an endpoint on verbs costs locked memory, and no descriptor")
	}
	if !isolate(t, oneEndpoint) {
		return
	}
	n := count(30_000, 2000)
	p := startPeer(t, script{Crowd: n})
	limitBoth(t, p, unix.RLIMIT_NOFILE, 1024)
	first := dial(t, p.addr)
	steady(t) // The handshake's descriptors are gone by then.
	ours, theirs := self.descriptors(t), p.descriptors(t)

	conns := append(dialInTurns(t, p.addr, n-1, 64), first)
	useCrowd(t, conns)
	eventually(t, patience(), func() error { // A dial that was kept waiting may have begun to connect.
		return errors.Join(atMost("descriptors", self.descriptors(t), ours), atMost("the peer's descriptors", p.descriptors(t), theirs))
	})
	runtime.KeepAlive(conns)
}

// The larger burst is more than the listener's backlog.
func TestBurstsOfSharedDialsSucceed(t *testing.T) {
	testenv.Once(t)
	needSharing(t)
	if !isolate(t) { // The race detector keeps what so many goroutines take.
		return
	}
	for _, n := range []int{count(4000, 100), count(10_000, 1000)} {
		p := startPeer(t, script{Crowd: n})
		useCrowd(t, dialAtOnce(t, p.addr, n))
		p.kill(t)
	}
}

func TestCommonLockedMemoryLimitHolds10000SharedConnections(t *testing.T) {
	if testenv.Provider() != "verbs" {
		t.Skip("only verbs pins memory for each endpoint")
	}
	needSharing(t)
	if !isolate(t, unprivileged) {
		return
	}
	p := launchPeer(t)
	limitBoth(t, p, unix.RLIMIT_MEMLOCK, 8*mib)
	const n = 10_000
	p.perform(t, script{Crowd: n})
	require.LessOrEqual(t, fabricnet.ReadMetrics().PinnedLimit, int64(8*mib), "the limit does not apply")
	useCrowd(t, dialInTurns(t, p.addr, n, 64))
}
