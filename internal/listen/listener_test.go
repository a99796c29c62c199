package listen

import (
	"context"
	"io"
	"net"
	"net/netip"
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

func TestDoorOpensOnTheTCPPortWhoeverHasThat(t *testing.T) {
	var (
		plain   = new(kernel.Provider).Traits()
		fabric  = transport.Traits{Name: "fabric"}
		iWARP   = transport.Traits{Name: "verbs", HidesTCPPort: true} // One of the host's devices is Soft-iWARP.
		rdm     = transport.Traits{Name: "rdm", TCPPort: true, SharesTCPPort: true}
		tcp     = transport.Traits{Name: "tcp", TCPPort: true, SharesTCPPort: true, HidesTCPPort: true}
		sockets = transport.Traits{Name: "sockets", TCPPort: true, HidesTCPPort: true}
	)
	for name, tc := range map[string]struct {
		traits  []transport.Traits
		taken   bool
		asked   []uint16
		terms   control.Terms
		serving []string
	}{
		"kernel":           {[]transport.Traits{fabric, plain}, true, nil, control.Terms{Proves: true, Plain: true}, []string{"fabric", "kernel"}},
		"an RDM provider":  {[]transport.Traits{iWARP, rdm}, true, nil, control.Terms{Proves: true}, []string{"verbs", "rdm"}},
		"nobody":           {[]transport.Traits{fabric}, false, []uint16{8080}, control.Terms{Proves: true}, []string{"fabric"}},
		"tcp":              {[]transport.Traits{iWARP, tcp}, true, []uint16{0}, control.Terms{Proves: true, Holder: "tcp"}, []string{"verbs", "tcp"}},
		"sockets":          {[]transport.Traits{fabric, sockets}, true, []uint16{0}, control.Terms{Holder: "sockets"}, []string{"sockets"}},
		"Soft-iWARP":       {[]transport.Traits{fabric, iWARP}, true, []uint16{8080, 0}, control.Terms{Holder: "verbs"}, []string{"verbs"}},
		"not that adapter": {[]transport.Traits{fabric, iWARP}, false, []uint16{8080}, control.Terms{Proves: true}, []string{"fabric", "verbs"}},
	} {
		t.Run(name, func(t *testing.T) {
			network := &ports{taken: tc.taken}
			l := newListener(&Binder{Network: network}, Request{}, netip.MustParseAddrPort("127.0.0.1:8080"), false)
			l.traits, l.request.Network = tc.traits, "tcp"
			for _, traits := range tc.traits {
				l.health.add(traits.Name, nil)
			}
			require.NoError(t, l.openDoor())
			defer l.door.Close()
			require.Equal(t, tc.asked, network.asked)
			terms := l.door.Terms()
			require.Equal(t, terms.Holder != "", terms.Port != 0)
			terms.Port = 0
			require.Equal(t, tc.terms, terms)

			l.health.set(tc.traits[0].Name, syscall.ENODEV)
			l.health.set(tc.traits[0].Name, nil) // A device that returns must not list a provider whose clients are refused.
			serving, skipped := l.Status()
			require.Equal(t, tc.serving, serving)
			require.Len(t, skipped, len(tc.traits)-len(serving))
		})
	}
}
