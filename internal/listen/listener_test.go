package listen

import (
	"context"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/backlog"
	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/kernel"
	"github.com/fabricnet/fabricnet/internal/metrics"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// client stands for any connection.
type client struct{ transport.Conn }

// No real provider loses its device between two steps of Listen on demand.
func TestOutageThatEndsUnseenHoldsUpNoClient(t *testing.T) {
	for name, end := range map[string]func(*health){
		"another provider serves": func(h *health) { h.add("kernel", nil) },
		"the provider recovers":   func(h *health) { h.set("verbs", nil) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h := &health{queue: backlog.New(1, new(metrics.Registry))}
				h.add("verbs", nil)
				h.set("verbs", syscall.ENODEV)
				want, fed := new(client), false
				h.queue.Feed(func() (transport.Conn, error) {
					if fed {
						return nil, io.EOF
					}
					fed = true
					return want, nil
				})
				synctest.Wait()
				end(h)
				synctest.Wait()
				got, err := h.queue.Accept()
				require.NoError(t, err)
				require.Same(t, want, got)
			})
		})
	}
}

// A denied is a fabric on which a security policy forbids listening.
type denied struct{ *kernel.Provider }

func (denied) Traits() transport.Traits { return transport.Traits{Name: "denied"} }

func (denied) Listen(context.Context, transport.ListenOptions) (transport.Listener, error) {
	return nil, syscall.EACCES
}

func TestDenialIsNotBlamedOnAnOrdinaryPort(t *testing.T) {
	for _, addr := range []string{"127.0.0.1:0", "127.0.0.1:1024"} {
		_, err := new(Binder).Listen(t.Context(), Request{Providers: []transport.Provider{denied{}}}, netip.MustParseAddrPort(addr))
		require.Equal(t, syscall.EACCES, err)
	}
}

// ports is a network that notes where it is asked to listen, and takes a free port instead.
type ports struct {
	control.Network
	taken bool // The TCP port is in use.
	asked []uint16
}

func (p *ports) Listen(network string, addr netip.AddrPort) (net.Listener, error) {
	if p.asked = append(p.asked, addr.Port()); p.taken && addr.Port() != 0 {
		return nil, syscall.EADDRINUSE
	}
	return net.Listen(network, "127.0.0.1:0")
}

// An idle is a provider's listener that only notes its closing.
type idle struct{ closed bool }

func (*idle) Addr() netip.AddrPort { return netip.AddrPort{} }
func (i *idle) Close() error       { i.closed = true; return nil }

func TestDoorOpensOnTheTCPPortWhoeverHasThat(t *testing.T) {
	cede := func(d *control.Door) { d.Cede("second") }
	for name, tc := range map[string]struct {
		second func(*control.Door) // what the second provider says as it binds
		taken  bool
		asked  []uint16
		first  control.Terms
		err    error
	}{
		"kernel":          {func(d *control.Door) { d.Share(true) }, true, nil, control.Terms{Proves: true, Plain: true}, nil},
		"tcp":             {func(d *control.Door) { d.ShareWith("second", 8080) }, true, nil, control.Terms{Proves: true}, nil},
		"nobody":          {func(*control.Door) {}, false, []uint16{8080}, control.Terms{Proves: true}, nil},
		"Soft-iWARP":      {cede, true, []uint16{8080, 0}, control.Terms{}, nil},
		"not after all":   {cede, false, []uint16{8080}, control.Terms{Proves: true}, nil},
		"another program": {func(*control.Door) {}, true, []uint16{8080}, control.Terms{}, syscall.EADDRINUSE},
	} {
		t.Run(name, func(t *testing.T) {
			network, first := &ports{taken: tc.taken}, new(idle)
			l := newListener(&Binder{Network: network}, Request{}, netip.MustParseAddrPort("127.0.0.1:8080"), false)
			l.parts, l.request.Network = []part{{first, "first"}, {new(idle), "second"}}, "tcp"
			l.health.add("first", nil)
			l.health.add("second", nil)
			tc.second(l.door)
			require.ErrorIs(t, l.openDoor(), tc.err)
			defer l.door.Close()
			require.Equal(t, tc.asked, network.asked)
			require.Equal(t, tc.first, l.door.Terms().For("first"))
			if tc.err != nil {
				return
			}
			require.NotZero(t, l.door.Terms().For("second"))
			serving, skipped := l.Status()
			require.Equal(t, !tc.first.Proves, first.closed, "a provider listens only if its clients can get in")
			require.Equal(t, tc.first.Proves, slices.Contains(serving, "first"))
			require.Len(t, skipped, 2-len(serving))
		})
	}
}
