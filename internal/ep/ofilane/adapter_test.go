package ofilane_test

import (
	"cmp"
	"math"
	"runtime"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ep/ofilane"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/stream"
)

// These tests are about the failures of an adapter, which no software device shows on demand.

// onAdapter is onFake for a provider that reports a rejected operation as "try again".
func onAdapter(t *testing.T, test func(t *testing.T, a, b party)) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFakeOf(128, kind{adapter: true, sendsArrive: true, hidesErrors: true})
		defer done()
		a, b := connect(t, f, stream.Config{})
		defer hangUp(a, b)
		test(t, a, b)
		assert.Empty(t, f.Faults())
	})
}

func TestAdapterThatRejectsEverySendResetsItsConnections(t *testing.T) {
	onAdapter(t, func(t *testing.T, a, _ party) {
		a.Refuse(math.MaxInt)
		begin := time.Now()
		<-a.startWrite(1)
		err := <-a.startRead(1)
		require.ErrorIs(t, err, syscall.ECONNRESET)
		require.ErrorContains(t, err, "the adapter refuses operations")
		require.InDelta(t, 1, time.Since(begin).Seconds(), 0.2)
	})
}

// A cut link leaves sends outstanding for as long as it lasts.
func TestFullSendQueueIsNoFailureOfTheAdapter(t *testing.T) {
	onAdapter(t, func(t *testing.T, a, b party) {
		require.NoError(t, <-a.startWrite(1))
		a.Deliver(1, false) // The peer gets the message, but no acknowledgement of the adapter's returns.
		require.NoError(t, <-b.startRead(1))
		a.Refuse(math.MaxInt)
		wrote := a.startWrite(1)
		time.Sleep(time.Minute)
		require.Empty(t, wrote, "Write returned before the adapter had the message")

		a.Refuse(0)
		read := b.startRead(1)
		pumpFor(time.Second, 10, a, b)
		require.NoError(t, cmp.Or(<-wrote, <-read))
		requireWorks(t, a, b)
	})
}

// A slowEndpoint takes time to enable, as a queue pair does, and notes if it is closed meanwhile.
type slowEndpoint struct {
	*ofitest.Endpoint
	enabling, closedThen atomic.Bool
}

func (e *slowEndpoint) Enable() error {
	e.enabling.Store(true)
	defer e.enabling.Store(false)
	e.Report([]ofi.Completion{{Op: ofi.WholeQueue, Code: ofi.Code(syscall.EIO)}})
	// A sleep would stop the bubble's clock if the shard's goroutine is waiting for the lock.
	for range 100_000 {
		runtime.Gosched()
	}
	return nil
}

func (e *slowEndpoint) Close() {
	e.closedThen.Store(e.enabling.Load())
	e.Endpoint.Close()
}

// The completion queue fails during the call.
func TestEndpointIsNotClosedWhileItIsEnabled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(128)
		defer done()
		f.unused--
		f.shards[1].Lock()
		f.shards[1].Unreserve()
		f.shards[1].Unlock()
		shard := f.shards[0]
		fake, _ := f.Connect(f.domains[0], f.domains[1])
		raw := &slowEndpoint{Endpoint: fake}

		lane := openLane(t, shard, raw)
		require.NoError(t, lane.Call(ofi.Endpoint.Enable))
		synctest.Wait()

		assert.False(t, raw.closedThen.Load())
		assert.ErrorContains(t, lane.Call(ofi.Endpoint.Enable), "fi_cq_read")
	})
}

// Its slot was reserved while the queue still worked, and nothing reports the failure twice.
func TestEndpointDoesNotJoinAShardWhoseQueueHasFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(0)
		defer done()
		raw, _ := f.Connect(f.domains[0], f.domains[1])
		raw.Report([]ofi.Completion{{Op: ofi.WholeQueue, Code: ofi.Code(syscall.EIO)}})
		synctest.Wait()

		_, err := ofilane.Open(f.shards[0], ofitest.Path{Endpoint: raw}, nil)
		require.ErrorContains(t, err, "fi_cq_read")
		f.shards[1].Lock()
		defer f.shards[1].Unlock()
		f.shards[1].Unreserve() // The failed call has given up the first shard's reservation.
		f.unused--
	})
}

// A slowCloser takes time to close, as a queue pair does. The lock is free meanwhile.
type slowCloser struct{ *ofitest.Endpoint }

func (e slowCloser) Close() {
	time.Sleep(time.Second)
	e.Endpoint.Close()
}

func TestCloseThatWaitsOutlastsTheClosingOfItsEndpoint(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(128)
		defer done()
		f.wrap = func(e *ofitest.Endpoint) ofi.Endpoint { return slowCloser{e} }
		a, b := connect(t, f, stream.Config{})
		defer hangUp(b)
		require.NoError(t, <-a.startWrite(100))
		closed := start(a.s.Close)
		time.Sleep(500 * time.Millisecond)
		require.Empty(t, closed, "the peer has acknowledged nothing")
		a.Report(nil, ofi.Event{Kind: ofi.Disconnected, Endpoint: a.ID()})
		require.NoError(t, <-closed)
	})
}
