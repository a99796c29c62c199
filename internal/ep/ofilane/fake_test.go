package ofilane_test

import (
	"net/netip"
	"sync/atomic"
	"time"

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
	domains    [2]*ofitest.Domain
	shards     [2]*progress.Shard
	budget     *budget.Budget                       // Both ends share it.
	wrap       func(*ofitest.Endpoint) ofi.Endpoint // It makes what a lane is bound to.
	clockReads atomic.Int64
	unused     int // slots in each shard
}

// A kind is a sort of provider. They differ in what lets Write and Close return.
type kind struct{ adapter, sendsArrive, kernelSockets, hidesErrors bool }

// newFake starts both shards, on an adapter whose completions prove nothing. After done, they close once their links have.
func newFake(inject int) (f *fake, done func()) { return newFakeOf(inject, kind{adapter: true}) }

func newFakeOf(inject int, k kind) (f *fake, done func()) {
	f = &fake{Fabric: ofitest.New(inject), unused: 2, budget: budget.New(budget.ProcessLocks{})}
	f.SendsArrive = k.sendsArrive
	f.wrap = func(e *ofitest.Endpoint) ofi.Endpoint { return e }
	runtime := progress.GoRuntime()
	runtime.Now = func() time.Duration {
		f.clockReads.Add(1)
		return f.Now()
	}
	shards := progress.NewSet(runtime, f.budget)
	p := &provider.Provider{Kind: provider.Kind{
		Spec:      ofi.Spec{Depth: ofitest.Depth, ThreadSafe: true, KernelSockets: k.kernelSockets},
		Behaviour: provider.Behaviour{MaxMessage: 128 << 10, MaxInFlight: 512 << 10, HasDevices: k.adapter, HidesPostErrors: k.hidesErrors},
	}}
	for i := range f.shards {
		f.domains[i] = f.NewDomain()
		f.shards[i] = shards.Start(progress.Config{Provider: p, Domain: f.domains[i], Size: f.unused}, nil)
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
	end   *ep.Endpoint
	s     *stream.Stream
}

// connect makes a connection from the first shard to the second. It has no control sockets.
func connect(t require.TestingT, f *fake, cfg stream.Config) (a, b party) {
	a, b = open(t, f, cfg)
	pump(a, b)
	return a, b
}

// open is connect, but leaves on its way each end's first message, which grants the pool.
func open(t require.TestingT, f *fake, cfg stream.Config) (a, b party) {
	cfg.Broke, cfg.LostFabric = func(error) {}, func(error) func() { return nil }
	f.unused--
	x, y := f.Connect(f.domains[0], f.domains[1])
	opened := make(chan party, 1)
	f.await(t, f.shards[0], x, cfg, opened)
	f.await(t, f.shards[1], y, cfg, opened)
	x.Report(nil, ofi.Event{Kind: ofi.Connected, Endpoint: x.ID()})
	a = <-opened
	y.Report(nil, ofi.Event{Kind: ofi.Connected, Endpoint: y.ID()})
	return a, <-opened
}

func openLane(t require.TestingT, shard *progress.Shard, raw ofi.Endpoint) *ofilane.Lane {
	lane, err := ofilane.Open(shard, ofitest.Path{Endpoint: raw}, func(*ofilane.Lane) {})
	require.NoError(t, err)
	return lane
}

// await sends on opened the party that its first event opens.
func (f *fake) await(t require.TestingT, shard *progress.Shard, raw *ofitest.Endpoint, cfg stream.Config, opened chan<- party) {
	lane := openLane(t, shard, f.wrap(raw))
	shard.Lock()
	defer shard.FlushAndUnlock()
	require.NoError(t, lane.PostReceives())
	lane.Greeted(wire.Greet(wire.Hello, lane.Offer())) // The peer offers as much.
	e := lane.Endpoint()
	e.Await(ep.Handshake{OnEvent: func(ofi.Event) { lane.Open() }, Done: func(error) {
		link := e.AddLink(0, nil)
		link.SetPeerWindow(stream.WindowFor(cfg.ReadBuffer))
		link.Establish(netip.AddrPort{}, netip.AddrPort{}, func(l *ep.Link) ep.Stream { return stream.New(l.Home(), l, cfg) })
		opened <- party{raw, shard, e, link.Stream().(*stream.Stream)}
	}})
}
