package ofilane_test

import (
	"errors"
	"io"
	"math"
	"net"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// onFake runs test on one connection of a fake fabric that injects up to 128 bytes.
func onFake(t *testing.T, cfg stream.Config, test func(t *testing.T, f *fake, a, b party)) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(128)
		defer done()
		a, b := connect(t, f, cfg)
		defer hangUp(a, b)
		test(t, f, a, b)
		assert.Empty(t, f.Faults())
	})
}

// start runs call, and returns where its error will be.
func start(call func() error) <-chan error {
	result := make(chan error, 1)
	go func() { result <- call() }()
	return result
}

func (p party) startWrite(n int) <-chan error {
	return start(func() error { _, err := p.s.Write(text[:n]); return err })
}

// startRead expects exactly what startWrite(n) writes.
func (p party) startRead(n int) <-chan error {
	return start(func() error {
		buf := make([]byte, n)
		if _, err := io.ReadFull(p.s, buf); err != nil {
			return err
		}
		if string(buf) != string(text[:n]) {
			return io.ErrNoProgress
		}
		return nil
	})
}

func requireWorks(t *testing.T, from, to party) {
	t.Helper()
	const n = 100 << 10
	wrote, read := from.startWrite(n), to.startRead(n)
	pumpFor(50*time.Millisecond, 10, from, to)
	require.Len(t, read, 1, "the transfer stalled")
	require.NoError(t, <-wrote)
	require.NoError(t, <-read)
}

func TestSilentPeerTimesOutAfterNineProbes(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, _ party) {
		begin := time.Now()
		err := <-a.startRead(1)
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		require.InDelta(t, 155, time.Since(begin).Seconds(), 6)
	})
}

func TestPeerThatDoesNotReadIsNeverDropped(t *testing.T) {
	onFake(t, stream.Config{KeepAlive: time.Second, ReadBuffer: 1}, func(t *testing.T, _ *fake, a, b party) {
		wrote := a.startWrite(1 << 20)
		pumpFor(5*time.Minute, 600, a, b)
		require.Empty(t, wrote)
		read := b.startRead(1 << 20)
		pumpFor(50*time.Millisecond, 10, a, b)
		require.NoError(t, <-wrote)
		require.NoError(t, <-read)
	})
}

func TestWithKeepAliveOffOnlyUnacknowledgedSendsTimeOut(t *testing.T) {
	onFake(t, stream.Config{KeepAlive: -1}, func(t *testing.T, _ *fake, a, b party) {
		requireWorks(t, a, b)
		pumpFor(time.Minute, 120, a, b)
		read := a.startRead(1)
		time.Sleep(time.Hour)
		require.Empty(t, read)
		require.Zero(t, a.Deliver(math.MaxInt, false), "an idle connection sent something")

		begin := time.Now()
		require.NoError(t, <-a.startWrite(1))
		require.ErrorIs(t, <-read, syscall.ETIMEDOUT)
		require.InEpsilon(t, 2*time.Minute, time.Since(begin), 0.1)
	})
}

func TestIdleEndsFallSilent(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		requireWorks(t, a, b)
		require.Greater(t, b.Posted(), 100<<10, "the ring did not grow")
		pumpFor(3*time.Second, 30, a, b)
		require.LessOrEqual(t, b.Posted(), 6*(ring.MinBuf+ring.Headroom), "the ring did not shrink")
		time.Sleep(10 * time.Second)
		require.Zero(t, a.Deliver(math.MaxInt, false)+b.Deliver(math.MaxInt, false))
	})
}

func TestHandshakeFinishesOnAShardThatIsNeverIdle(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, f *fake, _, _ party) {
		f.Flooded.Store(true)
		c, d := open(t, f, stream.Config{})
		f.Flooded.Store(false)
		defer hangUp(c, d)
		requireWorks(t, c, d)
	})
}

func TestSecondShutdownEventIsIgnored(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, f *fake, a, b party) {
		hangUp(a, b)
		synctest.Wait()
		c, d := connect(t, f, stream.Config{})
		defer hangUp(c, d)
		c.Report(nil, ofi.Event{Kind: ofi.Disconnected, Endpoint: a.ID()})
		requireWorks(t, c, d)
	})
}

func TestNullAndStaleCompletionsHarmNobody(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		stray := []ofi.Completion{
			{Op: -1}, {Op: -1, Code: ofi.Canceled}, {Op: math.MaxInt32},
			{Op: 0},                         // a send's, with a receive's context
			{Op: 10, Recv: true, Len: 1000}, // a receive that is not posted
			{Op: 16, Code: ofi.Canceled},    // a send that was never made
			{Op: 32, Recv: true},            // an empty seat's
		}
		a.Report(stray)
		b.Report(stray)
		synctest.Wait()
		requireWorks(t, a, b)
		requireWorks(t, b, a)
	})
}

func TestCreditAheadOfSendCompletionsReusesNoBuffer(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		wrote, read := a.startWrite(2<<20), b.startRead(2<<20)
		for range 100 {
			synctest.Wait()
			a.Deliver(math.MaxInt, false)
			b.Deliver(math.MaxInt, false)
			time.Sleep(time.Millisecond)
		}
		require.Empty(t, wrote, "Write did not wait for its buffers")
		pumpFor(50*time.Millisecond, 10, a, b)
		require.NoError(t, <-wrote)
		require.NoError(t, <-read)
	})
}

func TestMessagesMayArriveWhileMemoryIsBeingRegistered(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, f *fake, a, b party) {
		f.SlowRegistration = true
		wrote, read := a.startWrite(1<<20), b.startRead(1<<20)
		pump(a, b) // No time passes, so no registration ends.
		require.Len(t, read, 1, "the transfer waited for larger buffers")
		require.NoError(t, errors.Join(<-wrote, <-read))
		time.Sleep(time.Millisecond)
		requireWorks(t, a, b)
	})
}

func TestRefusedCreditIsSentLater(t *testing.T) {
	onFake(t, stream.Config{KeepAlive: -1}, func(t *testing.T, _ *fake, a, b party) {
		b.Refuse(5)
		requireWorks(t, a, b)
	})
}

func TestTinyWritesToAPausedPeerWaitForCredit(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		const n = 1000
		wrote := start(func() (err error) {
			for i := 0; i < n && err == nil; i++ {
				_, err = a.s.Write(text[i : i+1])
			}
			return err
		})
		time.Sleep(time.Second)
		require.Empty(t, wrote)
		require.EqualValues(t, a.Queued(), a.s.Stats().BytesWritten, "Write took bytes that the lane does not have")
		read := b.startRead(n)
		pumpFor(50*time.Millisecond, 10, a, b)
		require.NoError(t, errors.Join(<-wrote, <-read))
	})
}

func TestLoneWritesAreSentAtOnce(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		for range 20 {
			require.NoError(t, <-a.startWrite(10))
			require.Equal(t, 1, a.Deliver(math.MaxInt, false))
			pumpFor(time.Millisecond, 1, a, b)
		}
	})
}

func TestDataAheadOfADisconnectIsReadBeforeTheReset(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		require.NoError(t, <-a.startWrite(50))
		b.shard.Lock() // The event and the completion must be found together.
		b.Report(nil, ofi.Event{Kind: ofi.Disconnected, Endpoint: b.ID()})
		a.Deliver(1, false)
		b.shard.FlushAndUnlock()
		require.NoError(t, <-b.startRead(50))
		require.ErrorIs(t, <-b.startRead(1), syscall.ECONNRESET)
	})
}

func TestCloseGivesUpOnASilentPeerAndDeliveryGoesOn(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, b party) {
		require.NoError(t, <-a.startWrite(100))
		require.NoError(t, a.s.SetLinger(1))
		begin := time.Now()
		require.NoError(t, a.s.Close())
		require.ErrorIs(t, a.s.Close(), net.ErrClosed)
		require.InDelta(t, 1, time.Since(begin).Seconds(), 0.01)

		time.Sleep(40 * time.Second)
		pump(a, b)
		require.NoError(t, <-b.startRead(100))
		require.ErrorIs(t, <-b.startRead(1), io.EOF)
		require.Zero(t, a.s.Stats().RingBytes, "the endpoint has outlived its last message")
	})
}

// Once the last link has gone, no keepalive watches the peer.
func TestClosedConnectionDoesNotKeepItsEndpointForEver(t *testing.T) {
	onFake(t, stream.Config{}, func(t *testing.T, _ *fake, a, _ party) {
		require.NoError(t, <-a.startWrite(100))
		a.s.Abandon()
		time.Sleep(24 * time.Hour)
		require.Zero(t, a.s.Stats().RingBytes)
	})
}

func TestWriteAndCloseReturnWhenAnExitWouldLoseNothing(t *testing.T) {
	const posted, delivered, completed, acknowledged = 0, 1, 2, 3
	for k, want := range map[kind][2]int{
		{adapter: true, sendsArrive: true, hidesErrors: true}: {posted, completed},
		{adapter: true}:       {posted, acknowledged},
		{kernelSockets: true}: {delivered, acknowledged},
		{}:                    {acknowledged, acknowledged},
	} {
		synctest.Test(t, func(t *testing.T) {
			f, done := newFakeOf(128, k)
			defer done()
			a, b := connect(t, f, stream.Config{})
			defer hangUp(a, b)
			returnsAt := func(call <-chan error) int {
				for stage, move := range []func(int) int{
					func(int) int { return 0 }, func(n int) int { return a.Deliver(n, false) }, a.Complete, func(n int) int { return b.Deliver(n, false) },
				} {
					move(math.MaxInt)
					if time.Sleep(10 * time.Millisecond); len(call) > 0 {
						assert.NoError(t, <-call)
						return stage
					}
				}
				return -1
			}
			assert.Equal(t, want[0], returnsAt(a.startWrite(10)), "Write on %+v", k)
			pump(a, b)
			a.startWrite(10)
			synctest.Wait()
			assert.Equal(t, want[1], returnsAt(start(a.s.CloseWrite)), "CloseWrite on %+v", k)
		})
	}
}

// This runs in real time, since a goroutine that spins would stop a bubble's clock.
func TestWaitingForTheLaneTakesNoProcessor(t *testing.T) {
	for name, wait := range map[string]func(party){
		"Write":                        func(p party) { p.startWrite(1) },
		"an endpoint without any link": func(p party) { start(func() error { p.s.Abandon(); return nil }) },
	} {
		t.Run(name, func(t *testing.T) {
			f, done := newFakeOf(128, kind{})
			defer done()
			a, b := open(t, f, stream.Config{Spin: -1})
			defer hangUp(a, b)
			wait(a)
			time.Sleep(100 * time.Millisecond)
			before := f.clockReads.Load()
			time.Sleep(100 * time.Millisecond)
			require.Less(t, f.clockReads.Load()-before, int64(1000), "readings of the clock")
		})
	}
}
