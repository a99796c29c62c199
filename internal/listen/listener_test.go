package listen

import (
	"context"
	"io"
	"net/netip"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/backlog"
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
