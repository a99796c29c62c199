package ofilane_test

import (
	"errors"
	"net/netip"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/ep"
	"github.com/fabricnet/fabricnet/internal/ep/ofilane"
	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/ofi/ofitest"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/stream"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A fake is two shards on a fake fabric.
type fake struct {
	*ofitest.Fabric
	domains [2]*ofitest.Domain
	shards  [2]*progress.Shard
	budget  *budget.Budget // Both ends share it.
	streams *stream.Set
	wrap    func(*ofitest.Endpoint) ofi.Endpoint // It makes what a lane is bound to.
	unused  int                                  // slots in each shard
}

// newFake starts both shards. After done, they close once their links have.
func newFake(inject int) (f *fake, done func()) {
	return newFakeWith(inject, provider.Behaviour{MaxMessage: 128 << 10, MaxInFlight: 512 << 10})
}

func newFakeWith(inject int, b provider.Behaviour) (f *fake, done func()) {
	f = &fake{Fabric: ofitest.New(inject), unused: 2, budget: budget.New(budget.ProcessLocks{})}
	f.wrap = func(e *ofitest.Endpoint) ofi.Endpoint { return e }
	f.streams = stream.NewSet(f.budget)
	runtime := progress.GoRuntime()
	runtime.Now = f.Now
	shards := progress.NewSet(runtime, f.budget)
	p := &provider.Provider{Kind: provider.Kind{Spec: ofi.Spec{Depth: ofitest.Depth, ThreadSafe: true}, Behaviour: b}}
	for i := range f.shards {
		f.domains[i] = f.NewDomain()
		f.shards[i] = shards.Start(progress.Config{Provider: p, Domain: f.domains[i], Size: f.unused})
	}
	return f, func() {
		for i, s := range f.shards {
			s.Lock()
			for range f.unused {
				s.Unreserve()
			}
			s.Unlock()
			<-f.domains[i].Closed()
		}
	}
}

// A party is one end of a connection on a fake fabric.
type party struct {
	*ofitest.Endpoint
	shard *progress.Shard
	s     *stream.Stream
}

// connect makes a connection from the first shard to the second.
func connect(t require.TestingT, f *fake, cfg stream.Config) (a, b party) {
	cfg.Broke = func(error) {}
	f.unused--
	x, y := f.Connect(f.domains[0], f.domains[1])
	opened := make(chan error, 2)
	a, b = f.await(t, f.shards[0], x, cfg, opened), f.await(t, f.shards[1], y, cfg, opened)
	for _, p := range []party{a, b} {
		p.Report(nil, ofi.Event{Kind: ofi.Connected, Endpoint: p.ID()})
		require.NoError(t, <-opened)
	}
	return a, b
}

// addLink adds a link that starts with full windows.
func addLink(e *ep.Endpoint, id uint32) *ep.Link {
	l := e.AddLink(id, nil)
	e.Shard().Budget().Windows.Charge(wire.InitialWindow - wire.MinWindow)
	l.SetWindows(ep.Windows{Send: wire.InitialWindow, Receive: wire.InitialWindow})
	return l
}

// await returns a party that opens at its first event.
func (f *fake) await(t require.TestingT, shard *progress.Shard, raw *ofitest.Endpoint, cfg stream.Config, opened chan<- error) party {
	shard.Lock()
	defer shard.Unlock()
	lane, err := ofilane.New(shard)
	require.NoError(t, err)
	require.NoError(t, errors.Join(lane.Bind(f.wrap(raw)), lane.PostReceives()))
	lane.Greeted(wire.Greet(wire.Hello, lane.Offer())) // The peer offers as much.
	e := lane.Endpoint()
	link := addLink(e, 0)
	link.Establish(netip.AddrPort{}, netip.AddrPort{}, func(l *ep.Link) ep.Stream { return stream.New(f.streams, shard, l, cfg) })
	e.Await(ep.Handshake{OnEvent: func(ofi.Event) { lane.Open() }, Done: func(err error) { opened <- err }})
	return party{raw, shard, link.Stream().(*stream.Stream)}
}
