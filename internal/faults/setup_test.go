//go:build linux

package faults

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests and benchmarks are about what one endpoint costs to set up, beside
// whatever else is open.

const ownEndpointsEnv = "FABRICNET_EXCLUSIVE"

// isolateWithOwnEndpoints is isolate, with an endpoint for each connection.
func isolateWithOwnEndpoints(t *testing.T, options ...childOption) bool {
	t.Helper()
	return isolate(t, append(options, withEnv(ownEndpointsEnv+"=1"))...)
}

func needTCPProvider(t testing.TB) {
	t.Helper()
	if testenv.Provider() != "tcp" {
		t.Skip("applies to the tcp provider only")
	}
}

func needDescriptors(t testing.TB, n int) {
	t.Helper()
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if limit.Cur < uint64(n) {
		t.Skipf("needs %d descriptors, and may have %d", n, limit.Cur)
	}
}

// bytesRead counts what the process has read from files, such as those in /proc.
func (p process) bytesRead(t testing.TB) (n int) {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", p))
	if errors.Is(err, os.ErrNotExist) {
		t.Skip("this kernel does not count reads")
	}
	require.NoError(t, err)
	_, err = fmt.Sscan(strings.TrimPrefix(string(text), "rchar:"), &n)
	require.NoError(t, err)
	return n
}

// dialAtOnce returns the connections of n simultaneous dials, which must all succeed.
func dialAtOnce(t testing.TB, addr string, n int) []*fabricnet.Conn {
	t.Helper()
	return dialInTurns(t, addr, n, n)
}

// dialInTurns is dialAtOnce with only so many dials under way.
func dialInTurns(t testing.TB, addr string, n, atOnce int) []*fabricnet.Conn {
	t.Helper()
	conns := make([]*fabricnet.Conn, n)
	require.NoError(t, repeat(n, atOnce, func(i int) (err error) {
		conns[i], err = tryDial(testenv.Config(), addr)
		return err
	}))
	return conns
}

func closeAtOnce(t testing.TB, conns []*fabricnet.Conn) {
	t.Helper()
	require.NoError(t, repeat(len(conns), 64, func(i int) error { return conns[i].Close() }))
}

// connectSilently returns once the listener has taken n clients that say nothing.
func connectSilently(t testing.TB, addr string, n int) []net.Conn {
	t.Helper()
	conns := make([]net.Conn, n)
	for i := range conns {
		c, err := net.DialTimeout("tcp", addr, patience())
		require.NoError(t, err)
		t.Cleanup(func() { _ = c.Close() })
		conns[i] = c
	}
	require.NoError(t, visit(addr, 1))
	return conns
}

// openUnrelated opens Unix sockets, which fill both the process's table and the host's.
func openUnrelated(t testing.TB, n int) {
	t.Helper()
	needDescriptors(t, n+500)
	for range n {
		s, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
		require.NoError(t, err)
		t.Cleanup(func() { _ = unix.Close(s) })
	}
}

func TestThousandsOfDialsAtOnceSucceed(t *testing.T) {
	needTCPProvider(t)
	n := count(4000, 300)
	needDescriptors(t, 2*n)
	if !isolateWithOwnEndpoints(t) {
		return
	}
	p := startPeer(t, script{})
	before := p.bytesRead(t)
	conns := dialAtOnce(t, p.addr, n)
	require.NoError(t, atMost("bytes that the listener read for each dial", (p.bytesRead(t)-before)/n, 8*kib))
	require.NoError(t, exchangeOnAll(conns, 1))
}

func TestSilentClientsAddNoWorkToADial(t *testing.T) {
	needTCPProvider(t)
	const silent, dials = 500, 20
	needDescriptors(t, 8*silent)
	if !isolateWithOwnEndpoints(t) {
		return
	}
	p := startPeer(t, script{})
	connectSilently(t, p.addr, silent)
	before := p.bytesRead(t)
	for range dials {
		require.NoError(t, visit(p.addr, 1))
	}
	// One list of the silent clients would take 40 KiB.
	require.NoError(t, atMost("bytes that the listener read for each dial", (p.bytesRead(t)-before)/dials, 16*kib))
}

func TestSilentClientsCannotTakeEveryDescriptor(t *testing.T) {
	needTCPProvider(t)
	if !isolateWithOwnEndpoints(t) {
		return
	}
	const limit = 200
	p := launchPeer(t)
	require.NoError(t, unix.Prlimit(int(p.process), unix.RLIMIT_NOFILE, &unix.Rlimit{Cur: limit, Max: limit}, nil))
	p.perform(t, script{})
	silent := connectSilently(t, p.addr, 2*limit)
	require.NoError(t, atMost("descriptors", p.descriptors(t), limit/2))

	// The newest is still served, however late it speaks.
	newest := silent[len(silent)-1]
	require.NoError(t, newest.SetDeadline(time.Now().Add(patience())))
	hello := recordHandshake(t)
	_, err := newest.Write(hello)
	require.NoError(t, err)
	_, err = newest.Read(make([]byte, 1))
	require.NoError(t, err)
}

func TestClientThatSendsOnlyAHeaderIsDropped(t *testing.T) {
	needTCPProvider(t)
	checkLeaks(t)
	const headerSize = 32
	ln := testenv.Listen(t)
	c := plainClient(t, ln.Addr().String(), recordHandshake(t)[:headerSize])
	dial(t, ln.Addr().String()) // Once this is through, the listener has seen the header.
	require.NoError(t, ln.Close())
	requireHangUp(t, c)
}

// visitAfresh opens everything anew: the listener, and the shards or the session.
func visitAfresh(t *testing.T, whileOpen func()) {
	t.Helper()
	p := startPeer(t, script{})
	ln := testenv.Listen(t)
	conns := []*fabricnet.Conn{dial(t, p.addr), dial(t, ln.Addr().String()), accept(t, ln)}
	require.NoError(t, exchange(conns[0], 1))
	whileOpen()
	closeAtOnce(t, conns)
	require.NoError(t, ln.Close())
	p.kill(t)
}

func TestLaterDialsDoNotSearchTheDescriptorTable(t *testing.T) {
	needFabric(t)
	t.Parallel()
	if !isolateWithOwnEndpoints(t) {
		return
	}
	dial(t, startPeer(t, script{}).addr)
	before := fd.Searches()
	for range 3 { // Each peer needs a session, and the first ones a shard.
		require.NoError(t, exchange(dial(t, startPeer(t, script{}).addr), 1))
	}
	require.Equal(t, before, fd.Searches())
}

// churn keeps freeing low numbers and taking others, until the test ends.
func churn(t *testing.T) {
	var held [64]*os.File
	for i := range held {
		held[i], _ = os.Open(os.DevNull)
	}
	done := background(func() (err error) {
		for i := 0; err == nil && t.Context().Err() == nil; i = (i + 1) % len(held) {
			_ = held[i].Close()
			pause := unix.NsecToTimespec(20_000)
			_ = unix.Nanosleep(&pause, nil)
			held[i], err = os.Open(os.DevNull)
		}
		return err
	})
	t.Cleanup(func() { require.NoError(t, <-done) })
}

func TestChildrenInheritJustTheProgramsDescriptorsAmidChurn(t *testing.T) {
	needFabric(t)
	if testenv.Provider() == "sockets" {
		t.Skip("sockets opens descriptors on threads of its own")
	}
	t.Parallel()
	if !isolateWithOwnEndpoints(t) {
		return
	}
	inherited := func() int { return strings.Count(run(t, "ls -l /proc/self/fd"), "\n") }
	want := inherited()
	for _, family := range []int{unix.AF_INET, unix.AF_UNIX} {
		_, err := unix.Socket(family, unix.SOCK_STREAM, 0)
		require.NoError(t, err)
		want++
	}
	churn(t)
	for range count(5, 2) {
		visitAfresh(t, func() {
			require.Equal(t, want, inherited())
			_, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
			require.NoError(t, err)
			want++
		})
	}
}

// reportCPU reports the time that the processes run in each round of b.
func reportCPU(b *testing.B, round func(), processes ...process) {
	total := func() (d time.Duration) {
		for _, p := range processes {
			d += p.cpu(b)
		}
		return d
	}
	before := total()
	for b.Loop() {
		round()
	}
	b.ReportMetric((total()-before).Seconds()*1000/float64(b.N), "cpu-ms/op")
}

func BenchmarkDialsAtOnce(b *testing.B) {
	b.Setenv(ownEndpointsEnv, "1")
	for _, n := range []int{1000, 4000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := startPeer(b, script{})
			require.NoError(b, visit(p.addr, 1))
			reportCPU(b, func() { closeAtOnce(b, dialAtOnce(b, p.addr, n)) }, self, p.process)
		})
	}
}

func BenchmarkDialBesideSilentClients(b *testing.B) {
	needTCPProvider(b)
	b.Setenv(ownEndpointsEnv, "1")
	for _, n := range []int{0, 2000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			p := startPeer(b, script{})
			connectSilently(b, p.addr, n)
			reportCPU(b, func() { require.NoError(b, visit(p.addr, 1)) }, self, p.process)
		})
	}
}

// The pause lets shards and sessions close, so each dial opens its own.
func BenchmarkRareDialBesideOpenFiles(b *testing.B) {
	b.Setenv(ownEndpointsEnv, "1")
	for _, n := range []int{0, 15000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			addr := serve(b, testenv.Listen(b), echo)
			require.NoError(b, visit(addr, 1))
			openUnrelated(b, n)
			reportCPU(b, func() {
				dropCaches()
				time.Sleep(150 * time.Millisecond)
				require.NoError(b, visit(addr, 1))
			}, self)
		})
	}
}

func BenchmarkRefusedDialBesideOpenSockets(b *testing.B) {
	for _, n := range []int{0, 15000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			ln := testenv.Listen(b)
			openUnrelated(b, n)
			require.NoError(b, ln.Close())
			reportCPU(b, func() { require.ErrorIs(b, visit(ln.Addr().String(), 1), unix.ECONNREFUSED) }, self)
		})
	}
}
