package session

import (
	"context"
	"math"
	"net/netip"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/control"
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
		Behaviour: provider.Behaviour{MaxMessage: 1 << 20, MaxInFlight: 512 << 10, HasDevices: true},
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

	// unproven leaves the listener waiting for control sockets, which never come. Otherwise it asks for none.
	unproven bool
	oneWay   time.Duration // that a message takes

	dialed   *dialedEndpoint
	gate     *gate
	cfg      stream.Config
	backlog  int32
	reserved atomic.Int32
	closed   atomic.Bool // Then the links in accepted are those that it turned down.
	accepted chan *ep.Link
}

// newFake returns an endpoint whose first link has closed, unless it is unproven. It must run in a bubble.
func newFake(t require.TestingT, inject, backlog int, cfg stream.Config, options ...func(*fake)) *fake {
	cfg.Broke = func(error) {}
	f := &fake{Fabric: ofitest.New(inject), cfg: cfg, backlog: int32(backlog), accepted: make(chan *ep.Link, backlog)}
	f.budget = budget.New(budget.ProcessLocks{})
	runtime := progress.GoRuntime()
	runtime.Now = f.Now
	f.sessions = NewSet(progress.NewSet(runtime, f.budget), nil, nil, func() bool { return true })
	door := control.NewDoor(control.OS{}, func(bool) {})
	door.Share(true)
	f.gate = newGate(f.sessions, fakeProvider, ListenOptions{Acceptor: f, Door: door, Window: stream.WindowFor(cfg.ReadBuffer)})
	f.domains = [2]*ofitest.Domain{f.NewDomain(), f.NewDomain()}
	f.raw[0], f.raw[1] = f.Connect(f.domains[0], f.domains[1])
	for _, option := range options {
		option(f)
	}

	entry, err := ep.NewEntry(&ep.DialOptions{
		Attach: f.Attach, Phase: func(ep.Phase) {},
		Share: func(e *ep.Endpoint, welcome wire.Greeting, local, remote netip.AddrPort) {
			f.dialed = f.sessions.shareDialed(e, nil, welcome, local, remote, 0)
		},
	}, dialerAddr.Addr(), 0)
	require.NoError(t, err)
	hello := entry.Hello(0)
	hello.Sockets = [2]uint16{40001, 40002}
	admitted, verdict := f.gate.Admit(hello, dialerAddr)
	require.Equal(t, wire.Welcome, verdict)
	admitted.(*admission).terms.Proves = f.unproven
	welcome := admitted.Welcome(0, listenerAddr, wire.RouteOf(dialerAddr.Addr(), listenerAddr))
	openDialer := f.prepare(t, 0, func(e *ep.Endpoint) { entry.Begin(e, welcome, dialerAddr, listenerAddr) })
	f.prepare(t, 1, admitted.Connected)()
	openDialer()
	if !f.unproven {
		first, err := entry.Finish(context.Background())
		require.NoError(t, err)
		first.Home().Lock()
		first.Close()
		first.Home().FlushAndUnlock()
	}
	f.pump()
	return f
}

// prepare posts an end's receives, and returns what lets it send.
func (f *fake) prepare(t require.TestingT, end int, connected func(*ep.Endpoint)) (open func()) {
	shard := f.sessions.shards.Start(progress.Config{Provider: fakeProvider, Domain: f.domains[end], Size: 1}, nil)
	lane, err := ofilane.Open(shard, ofitest.Path{Endpoint: f.raw[end]}, func(*ofilane.Lane) {})
	require.NoError(t, err)
	shard.Lock()
	defer shard.FlushAndUnlock()
	require.NoError(t, lane.PostReceives())
	lane.Greeted(wire.Greet(wire.Hello, lane.Offer())) // The peer offers as much.
	e := lane.Endpoint()
	e.Await(ep.Handshake{Done: func(error) { connected(e) }})
	f.endpoints[end] = e
	return func() {
		shard.Lock()
		defer shard.FlushAndUnlock()
		lane.Open()
	}
}

// close ends the endpoint, and returns once both shards have closed.
func (f *fake) close() {
	for i, e := range f.endpoints {
		e.Home().Lock()
		e.End(ep.ErrHungUp)
		e.Home().FlushAndUnlock()
		<-f.domains[i].Closed()
	}
}

// pump moves everything until nothing is left to move.
func (f *fake) pump() {
	for f.exchange() > 0 {
	}
}

// exchange moves what each end has sent, and returns how much that was.
func (f *fake) exchange() (moved int) {
	for _, raw := range f.raw {
		synctest.Wait()
		time.Sleep(f.oneWay)
		moved += raw.Deliver(math.MaxInt, false) + raw.Complete(math.MaxInt)
	}
	return moved
}

// dial opens a link, and waits for as long as that takes.
func (f *fake) dial(ctx context.Context) (*ep.Link, error) {
	r := f.dialed.request(f.cfg.Spin)
	for !r.wait(ctx, f.dialed.silence()) {
	}
	return f.finish(ctx, r)
}

// finish confirms the link that the request has brought.
func (f *fake) finish(ctx context.Context, r *request) (*ep.Link, error) {
	link, err := r.finish(ctx, f.Attach)
	if err == nil {
		confirm(ctx, link, false, 0)
	}
	return link, err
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
		e.Home().Lock()
		n, _ := e.Shard().Pool().Count()
		e.Home().FlushAndUnlock()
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
func (f *fake) Attach(l *ep.Link) ep.Stream { return stream.New(l.Home(), l, f.cfg) }
func (f *fake) Deliver(l *ep.Link) bool     { f.accepted <- l; return !f.closed.Load() }
func (*fake) Refused(netip.AddrPort, error) {}
func (*fake) Health(error)                  {}

func streamOf(l *ep.Link) *stream.Stream { return l.Stream().(*stream.Stream) }

func abort(s *stream.Stream) {
	_ = s.SetLinger(0)
	_ = s.Close()
}
