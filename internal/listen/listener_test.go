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
	asked []uint16
}

func (p *ports) Listen(network string, addr netip.AddrPort) (net.Listener, error) {
	p.asked = append(p.asked, addr.Port())
	return net.Listen(network, "127.0.0.1:0")
}

func TestDoorOpensOnTheTCPPortWhoeverHasThat(t *testing.T) {
	plain, fabric := new(kernel.Provider).Traits(), transport.Traits{Name: "fabric"}
	for name, tc := range map[string]struct {
		traits        []transport.Traits
		asked         []uint16
		proves, plain bool
	}{
		"the kernel provider": {[]transport.Traits{fabric, plain}, nil, true, true},
		"an RDM provider":     {[]transport.Traits{{SharesTCPPort: true}}, nil, true, false},
		"nobody":              {[]transport.Traits{fabric}, []uint16{8080}, true, false},
		"tcp":                 {[]transport.Traits{fabric, {HidesTCPPort: true, SharesTCPPort: true}}, []uint16{0}, true, false},
		"sockets":             {[]transport.Traits{{HidesTCPPort: true}, fabric}, []uint16{0}, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			network := new(ports)
			l := newListener(&Binder{Network: network}, Request{}, netip.MustParseAddrPort("127.0.0.1:8080"), false)
			l.traits, l.request.Network = tc.traits, "tcp"
			require.NoError(t, l.openDoor())
			defer l.door.Close()
			terms := l.door.Terms()
			require.Equal(t, tc.asked, network.asked)
			require.Equal(t, [3]bool{tc.proves, tc.plain, slices.Contains(tc.asked, 0)}, [3]bool{terms.Proves, terms.Plain, terms.Port != 0})
		})
	}
}
