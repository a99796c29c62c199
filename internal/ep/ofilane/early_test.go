package ofilane_test

import (
	"errors"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/ofilane"
	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// locked runs f with the shard's lock, and lets all that follows from it happen.
func locked(shard *progress.Shard, f func()) {
	shard.Lock()
	f()
	shard.FlushAndUnlock()
	synctest.Wait()
}

// On RDM the dialer gives its name before it starts its endpoint, and the listener
// may be quick. Nothing follows that first message until it is answered.
func TestFirstMessageMayCompleteBeforeItsEndpointStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, done := newFake(128)
		defer done()
		f.unused--
		toListener, toDialer := f.Connect(f.domains[0], f.domains[1])
		open := func(shard *progress.Shard, raw *ofitest.Endpoint) (e *ofilane.Lane) {
			e = openLane(t, shard, raw)
			locked(shard, func() { require.NoError(t, e.PostReceives()) })
			return e
		}
		outcomes := make(chan error, 2)
		begin := func(e *ofilane.Lane, peer wire.Greeting) {
			locked(e.Endpoint().Shard(), func() {
				e.Greeted(peer)
				e.Endpoint().Await(ep.Handshake{Done: func(err error) { outcomes <- err }})
				e.OpenOnAnswer()
			})
		}
		dialer, listener := open(f.shards[0], toListener), open(f.shards[1], toDialer)
		for _, e := range []*ofilane.Lane{dialer, listener} {
			defer locked(e.Endpoint().Shard(), func() { e.Endpoint().End(ep.ErrHungUp) })
		}

		var credit int
		locked(dialer.Endpoint().Shard(), func() { credit = dialer.Offer() })
		begin(listener, wire.Greet(wire.Hello, credit))
		require.Equal(t, 1, toDialer.Deliver(1, false))
		locked(dialer.Endpoint().Shard(), func() { dialer.Endpoint().Shard().Poll() })
		require.Empty(t, outcomes)

		begin(dialer, wire.Greet(wire.Welcome, 0))
		require.Equal(t, 1, toListener.Deliver(1, false), "the dialer waits for a message that it has")
		synctest.Wait()
		// A dialer that finished first could exit with its data in an endpoint that has no link.
		require.Len(t, outcomes, 1)
		require.Equal(t, 1, toDialer.Deliver(1, false))
		require.NoError(t, errors.Join(<-outcomes, <-outcomes))
		assert.Empty(t, f.Faults())
	})
}
