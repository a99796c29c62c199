package session

import (
	"context"
	"errors"
	"math"
	"net/netip"
	"sync/atomic"
	"testing/synctest"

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

var (
	dialerAddr   = netip.MustParseAddrPort("192.0.2.1:40000")
	listenerAddr = netip.MustParseAddrPort("192.0.2.2:80")

	fakeProvider = &provider.Provider{Kind: provider.Kind{
		Spec:      ofi.Spec{Depth: ofitest.Depth, ThreadSafe: true},
		Behaviour: provider.Behaviour{MaxMessage: 1 << 20, MaxInFlight: 512 << 10},
		Endpoints: provider.EndpointLimits{PerHost: 1, PerListener: 1},
	}}
)

// A fake is both ends of a shared endpoint on a fake fabric, and the listener's acceptor.
type fake struct {
	*ofitest.Fabric
	raw       [2]*ofitest.Endpoint // the dialer's, and the listener's
	domains   [2]*ofitest.Domain
	endpoints [2]*ep.Endpoint

	// Both ends are on one host.
	budget   *budget.Budget
	sessions *Set
	streams  *stream.Set

	dialed   *dialedEndpoint
	gate     *gate
	cfg      stream.Config
	backlog  int32
	reserved atomic.Int32
	closed   atomic.Bool // Then the links in accepted are those that it turned down.
	accepted chan *ep.Link
}

// newFake returns an endpoint whose first link has closed. It must run in a bubble.
func newFake(t require.TestingT, inject, backlog int, cfg stream.Config, options ...func(*fake)) *fake {
	cfg.Broke = func(error) {}
	f := &fake{Fabric: ofitest.New(inject), cfg: cfg, backlog: int32(backlog), accepted: make(chan *ep.Link, backlog)}
	f.budget = budget.New(budget.ProcessLocks{})
	runtime := progress.GoRuntime()
	runtime.Now = f.Now
	f.sessions, f.streams = NewSet(progress.NewSet(runtime, f.budget), nil, 1), stream.NewSet(f.budget)
	f.gate = newGate(f.sessions, fakeProvider, ListenOptions{Acceptor: f})
	f.domains = [2]*ofitest.Domain{f.NewDomain(), f.NewDomain()}
	f.raw[0], f.raw[1] = f.Connect(f.domains[0], f.domains[1])
	for _, option := range options {
		option(f)
	}

	offer := ep.DialOptions{Attach: f.Attach, Share: func(e *ep.Endpoint, local, remote netip.AddrPort) {
		f.dialed = f.sessions.shareDialed(e, local, remote, 0)
	}}
	admission, verdict := f.gate.Admit(offer.Hello(0), dialerAddr)
	require.Equal(t, wire.Welcome, verdict)
	welcome := admission.Welcome(0, listenerAddr, wire.RouteOf(dialerAddr.Addr(), listenerAddr))
	f.open(t, 1, admission.Connected)
	f.open(t, 0, func(e *ep.Endpoint) { offer.FirstLink(e, welcome, dialerAddr, listenerAddr).Close() })
	f.pump()
	return f
}

func (f *fake) open(t require.TestingT, end int, connected func(*ep.Endpoint)) {
	shard := f.sessions.shards.Start(progress.Config{Provider: fakeProvider, Domain: f.domains[end], Size: 1})
	shard.Lock()
	defer shard.Unlock()
	lane, err := ofilane.New(shard)
	require.NoError(t, err)
	require.NoError(t, errors.Join(lane.Bind(f.raw[end]), lane.PostReceives()))
	lane.Greeted(wire.Greet(wire.Hello, lane.Offer())) // The peer offers as much.
	e := lane.Endpoint()
	e.Await(ep.Handshake{Done: func(error) { connected(e) }})
	lane.Open()
	f.endpoints[end] = e
}

// close ends the endpoint, and returns once both shards have closed.
func (f *fake) close() {
	for i, e := range f.endpoints {
		e.Shard().Lock()
		e.End(ep.ErrHungUp)
		e.Shard().Unlock()
		<-f.domains[i].Closed()
	}
}

// pump moves everything until nothing is left to move, and no time passes.
func (f *fake) pump() {
	for moved := 1; moved > 0; {
		synctest.Wait()
		moved = 0
		for _, raw := range f.raw {
			moved += raw.Deliver(math.MaxInt, false) + raw.Complete(math.MaxInt)
		}
	}
}

// dial opens a link, and waits for as long as that takes.
func (f *fake) dial(ctx context.Context) (*ep.Link, error) {
	r := f.dialed.request(f.cfg.Spin)
	for !r.wait(ctx, f.dialed.silence()) {
	}
	return r.finish(ctx, f.Attach)
}

// accept returns nil if no connection waits.
func (f *fake) accept() *ep.Link {
	select {
	case l := <-f.accepted:
		f.Release()
		return l
	default:
		return nil
	}
}

// conns returns the number of connections that the listener counts.
func (f *fake) conns() int {
	f.gate.clients.mu.Lock()
	defer f.gate.clients.mu.Unlock()
	return f.gate.clients.conns
}

func (f *fake) buffersInUse() (total int) {
	for _, e := range f.endpoints {
		e.Shard().Lock()
		n, _ := e.Shard().Pool().Count()
		e.Shard().Unlock()
		total += n
	}
	return total
}

func (f *fake) Reserve() bool {
	if f.reserved.Add(1) > f.backlog {
		f.Release()
		return false
	}
	return true
}

func (f *fake) Release()                    { f.reserved.Add(-1) }
func (f *fake) Attach(l *ep.Link) ep.Stream { return stream.New(f.streams, l.Shard(), l, f.cfg) }
func (f *fake) Deliver(l *ep.Link) bool     { f.accepted <- l; return !f.closed.Load() }
func (*fake) Refused(netip.AddrPort, error) {}
func (*fake) Health(error)                  {}

func streamOf(l *ep.Link) *stream.Stream { return l.Stream().(*stream.Stream) }

func abort(s *stream.Stream) {
	_ = s.SetLinger(0)
	_ = s.Close()
}
