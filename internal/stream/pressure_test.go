package stream

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/net/nettest"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// With the least memory limit, these are the two quotas.
const windowQuota, unsentQuota = 12 << 20, 4 << 20

var leastWindows = ep.Windows{Send: wire.MinWindow, Receive: wire.MinWindow}

var sample = pattern(1 << 20)

// A duplex is both ends of a connection.
type duplex struct{ near, far *Stream }

// stall stops or restarts the link that c.near sends on.
func stall(c duplex, stalled bool) {
	l := c.near.link.(*fakeLink)
	l.shard.Lock()
	defer l.shard.Unlock()
	l.stalled = stalled
	l.Ready()
}

// shortOfMemory runs test in a bubble, with n connections under the least limit.
func shortOfMemory(t *testing.T, n int, test func(t *testing.T, conns []duplex)) {
	set := newSet(16 << 20)
	synctest.Test(t, func(t *testing.T) {
		links, stop := startLinksWith(t, set, 2*n, Config{KeepAlive: -1}, leastWindows)
		defer func() {
			stop()
			assert.Zero(t, set.budget.Windows.Used())
			assert.Zero(t, set.budget.Unsent.Used())
		}()
		conns := make([]duplex, n)
		for i := range conns {
			near, far := links[2*i], links[2*i+1]
			join(t, near, far)
			conns[i] = duplex{near.s, far.s}
			near.shard.Lock()
			near.Ready()
			far.Ready()
			near.shard.Unlock()
		}
		test(t, conns)
	})
}

func rest() {
	time.Sleep(time.Second)
	synctest.Wait()
}

func requireCarries(t *testing.T, c duplex, size int) {
	t.Helper()
	written := start(c.near.Write, sample[:size])
	got := make([]byte, size)
	_, err := io.ReadFull(c.far, got)
	require.NoError(t, err)
	require.Equal(t, result{n: size}, <-written)
	require.Equal(t, sample[:size], got)
}

func TestUnreadDataIsBoundedAndReadersAreStillServed(t *testing.T) {
	shortOfMemory(t, 100, func(t *testing.T, conns []duplex) {
		const size = 512 << 10
		reading, stuck := conns[len(conns)-1], conns[:len(conns)-1]
		for _, c := range stuck {
			start(c.near.Write, sample[:size])
		}
		rest()
		unread := 0
		for _, c := range stuck {
			unread += c.far.Stats().Unread - wire.MinWindow
		}
		assert.LessOrEqual(t, unread, windowQuota*3/4)
		assert.Greater(t, unread, windowQuota/2, "the idle directions have kept their windows")

		requireCarries(t, reading, size)
		assert.Greater(t, reading.far.Stats().ReceiveWindow, 256<<10)
		for _, c := range stuck {
			got := make([]byte, size)
			_, err := io.ReadFull(c.far, got)
			require.NoError(t, err)
			require.Equal(t, sample[:size], got)
		}
	})
}

func TestStarvedWriterGoesOnWhenMemoryIsFreed(t *testing.T) {
	for name, free := range map[string]func(others []duplex){
		"others close": func(others []duplex) {
			for _, c := range others {
				c.far.Abandon()
			}
		},
		"the limit rises": func(others []duplex) { others[0].near.shared.budget.SetLimit(1 << 30) },
	} {
		t.Run(name, func(t *testing.T) {
			shortOfMemory(t, 60, func(t *testing.T, conns []duplex) {
				last, others := conns[len(conns)-1], conns[:len(conns)-1]
				for _, c := range others {
					start(c.near.Write, sample[:window])
				}
				rest()
				written := start(last.near.Write, sample[:256<<10])
				rest()
				require.Empty(t, written)

				free(others)
				rest()
				require.Len(t, written, 1, "it still waits, though nobody is short of memory")
			})
		})
	}
}

func TestIdleWindowsGoToThoseWhoWait(t *testing.T) {
	shortOfMemory(t, 60, func(t *testing.T, conns []duplex) {
		last, others := conns[len(conns)-1], conns[:len(conns)-1]
		for _, c := range others {
			requireCarries(t, c, 1<<20)
		}
		written := start(last.near.Write, sample[:256<<10])
		rest()
		require.Len(t, written, 1)
		gaveBack := 0
		for _, c := range others {
			if c.near.skipped > 0 {
				gaveBack++
				assert.Equal(t, wire.MinWindow, c.far.Stats().ReceiveWindow)
				assert.EqualValues(t, 1<<20, c.near.Stats().BytesWritten, "credit that went back counts as written")
				requireCarries(t, c, 1<<20)
			}
		}
		assert.Positive(t, gaveBack)
	})
}

func TestUnsentDataIsBounded(t *testing.T) {
	shortOfMemory(t, 24, func(t *testing.T, conns []duplex) {
		const size, piece = 256 << 10, 1 << 10
		for _, c := range conns {
			c.near.shard.Lock()
			c.far.widen()
			c.far.settleWindow()
			c.near.shard.Unlock()
			stall(c, true)
			go func() {
				for at := 0; at < size; at += piece {
					_, err := c.near.Write(sample[at:][:piece])
					assert.NoError(t, err)
				}
			}()
		}
		rest()
		queued := 0
		for _, c := range conns {
			queued += int(c.near.Stats().BytesWritten) - smallChunk
		}
		assert.LessOrEqual(t, queued, unsentQuota)
		assert.Greater(t, queued, unsentQuota/2)
		for _, c := range conns {
			stall(c, false)
			got := make([]byte, size)
			_, err := io.ReadFull(c.far, got)
			require.NoError(t, err)
			require.Equal(t, sample[:size], got)
		}
	})
}

func TestBlockedWriterIsNotChargedForWhatHasLeft(t *testing.T) {
	shortOfMemory(t, 1, func(t *testing.T, conns []duplex) {
		c := conns[0]
		rest()
		stall(c, true)
		_, err := c.near.Write(sample[:128<<10])
		require.NoError(t, err)
		written := start(c.near.Write, sample)
		rest()
		require.Positive(t, conns[0].near.shared.budget.Unsent.Used())
		stall(c, false)
		rest()
		require.Empty(t, written)
		assert.Zero(t, conns[0].near.shared.budget.Unsent.Used())
	})
}

// exhausted returns a set that has nothing left of either quota.
func exhausted() *Set {
	const all = 1 << 30
	set := newSet(all)
	set.budget.Windows.Charge(all)
	set.budget.Unsent.Charge(all)
	return set
}

func TestLeastWindowsMakeAConn(t *testing.T) {
	nettest.TestConn(t, func() (net.Conn, net.Conn, func(), error) {
		links, stop := startLinksWith(t, exhausted(), 2, Config{}, leastWindows)
		join(t, links[0], links[1])
		return conn{links[0].s}, conn{links[1].s}, stop, nil
	})
}

func TestLentBufferDoesNotWaitForAWindowThatCannotHoldIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		links, stop := startLinksWith(t, exhausted(), 2, Config{}, leastWindows)
		defer stop()
		join(t, links[0], links[1])
		const size = 64 << 10
		got, began := make([]byte, size), time.Now()
		read := start(func(p []byte) (int, error) { return io.ReadFull(links[1].s, p) }, got)
		_, err := links[0].s.WriteFunc(size, func(buf []byte) int { return copy(buf, sample) })
		require.NoError(t, err)
		require.Equal(t, result{n: size}, <-read)
		assert.Equal(t, sample[:size], got)
		assert.Less(t, time.Since(began), loanPeriod)
	})
}

func TestGivingBackCreditThatOneLacksIsAViolation(t *testing.T) {
	links, stop := startLinksWith(t, newSet(1<<30), 1, Config{}, leastWindows)
	defer stop()
	l := links[0]
	l.shard.Lock()
	defer l.shard.Unlock()
	l.stalled = true
	_, err := l.s.Deliver(wire.FrameHeader{Limit: wire.MinWindow, Skip: wire.MinWindow}, []byte{1}, nil)
	require.ErrorContains(t, err, "gave back credit")
}
