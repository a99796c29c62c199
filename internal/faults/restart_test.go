//go:build linux

package faults

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about dials that find a stale endpoint in the cache.

// unwatched is long enough for an endpoint without connections to lose its goroutine.
const unwatched = 300 * time.Millisecond

// A leftover is a way in which earlier dials can have left the cache.
type leftover struct {
	name  string
	leave func(t *testing.T, c *fabricnet.Conn)
}

func leftovers() []leftover {
	return []leftover{
		{"an open connection", func(*testing.T, *fabricnet.Conn) {}},
		{"an unwatched endpoint", func(t *testing.T, c *fabricnet.Conn) {
			require.NoError(t, c.Close())
			time.Sleep(unwatched)
		}},
		{"an idle endpoint", func(t *testing.T, c *fabricnet.Conn) { require.NoError(t, c.Close()) }},
	}[:count(3, 2)]
}

// meet requires that one dial reaches p, which has the role introducing.
func meet(t *testing.T, p *peer) *fabricnet.Conn {
	t.Helper()
	c := dial(t, p.addr)
	require.Equal(t, p.process, introduced(t, c).Process)
	require.NoError(t, exchange(c, kib))
	return c
}

// requireDialTimesOut is for a listener that cannot answer.
func requireDialTimesOut(t *testing.T, addr string, timeout time.Duration) {
	t.Helper()
	_, err := (&fabricnet.Dialer{Config: testenv.Config(), Timeout: timeout}).Dial("tcp", addr)
	requireTimeout(t, err)
}

func TestFirstDialReachesReopenedListener(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	var conns []*fabricnet.Conn
	for range 3 {
		ln := listenAt(t, testenv.Config(), fixedAddr())
		for range 2 {
			conns = append(conns, dial(t, fixedAddr()))
			go echo(accept(t, ln))
		}
		require.NoError(t, exchangeOnAll(conns, 16*kib))
		require.NoError(t, ln.Close())
	}
	require.NoError(t, exchangeOnAll(conns, 16*kib))
}

func TestClosedListenerRefusesDespiteCachedEndpoint(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	for _, l := range leftovers() {
		ln := listenAt(t, testenv.Config(), fixedAddr())
		c := dial(t, fixedAddr())
		go echo(accept(t, ln))
		l.leave(t, c)
		require.NoError(t, ln.Close())
		for range 2 {
			require.ErrorIs(t, visit(fixedAddr(), 1), syscall.ECONNREFUSED, "with %s", l.name)
		}
	}
}

func TestFirstDialReachesRestartedServer(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	s := script{Role: introducing, Addr: fixedAddr()}
	p := startPeer(t, s)
	c := meet(t, p)
	for _, l := range leftovers() {
		t.Log("with", l.name)
		next := launchPeer(t) // It is ready to listen the moment that the port is free.
		l.leave(t, c)
		p.kill(t)
		next.perform(t, s)
		p, c = next, meet(t, next)
	}
}

func TestFirstDialAfterAPartitionSucceeds(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Role: introducing})
	c := meet(t, far.peer)
	for _, l := range leftovers() {
		t.Log("with", l.name)
		l.leave(t, c)
		far.cut()
		requireDialTimesOut(t, far.addr, 500*time.Millisecond)
		far.mend()
		c = meet(t, far.peer)
	}
}

func TestFirstDialReachesServerReplacedDuringAPartition(t *testing.T) {
	if !privateNetwork(t) {
		return
	}
	far := startFarPeer(t, script{Role: introducing})
	c := meet(t, far.peer)
	for _, l := range leftovers() {
		t.Log("with", l.name)
		l.leave(t, c)
		far.unplug()
		far.kill(t)
		far = startFarPeer(t, script{Role: introducing, Addr: far.addr})
		far.mend()
		c = meet(t, far.peer)
	}
}

func TestDialsThatTimedOutNeverComeOutOfAccept(t *testing.T) {
	if onKernel() || testenv.Exclusive() && !onRDM() {
		t.Skip("as on TCP, nothing confirms a connection that has an endpoint of its own")
	}
	t.Parallel()
	p := startPeer(t, script{Role: introducing})
	var serial int64
	for _, cache := range []string{"no endpoint", "an endpoint"} {
		p.pause(t)
		// The longer dial has time to doubt its endpoint and to connect another.
		for _, timeout := range []time.Duration{20 * time.Millisecond, stretch(300 * time.Millisecond)} {
			requireDialTimesOut(t, p.addr, timeout)
		}
		p.resume(t)
		for range 2 { // A phantom might be slower than the first real connection.
			serial++
			c := dial(t, p.addr)
			require.Equal(t, serial, introduced(t, c).Serial, "connections accepted, with %s in the cache", cache)
			time.Sleep(stretch(100 * time.Millisecond))
		}
	}
}

// The dial asks on its silent endpoint and connects another, and only one of the two can have the place.
func TestDialToAPausedServerDoesNotCompeteWithItself(t *testing.T) {
	needFabric(t)
	t.Parallel()
	p := startPeer(t, script{Backlog: 2})
	dial(t, p.addr)
	p.pause(t)
	dialled := background(func() error {
		c, err := tryDial(testenv.Config(), p.addr)
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return err
	})
	staysBlocked(t, time.Second, dialled)
	p.resume(t)
	require.NoError(t, await(t, dialled, patience()))
}

func TestImpatientDialsConnectOneEndpointBetweenThem(t *testing.T) {
	if needFabric(t); testenv.Exclusive() {
		t.Skip("only a shared endpoint outlives a dial that gives up")
	}
	t.Parallel()
	if !isolate(t) {
		return
	}
	p := startPeer(t, script{})
	require.NoError(t, visit(p.addr, 1))
	before := steady(t)
	dial(t, startPeer(t, script{}).addr)
	one := steady(t).registered - before.registered

	d := fabricnet.Dialer{Config: testenv.Config(), Timeout: stretch(2 * time.Millisecond)}
	eventually(t, patience(), func() error {
		c, err := d.Dial("tcp", p.addr)
		if err == nil {
			t.Cleanup(func() { _ = c.Close() })
		}
		return err
	})
	time.Sleep(stretch(200 * time.Millisecond)) // Any other would be connected by then.
	require.Equal(t, before.registered+2*one, hold(t).registered)
}
