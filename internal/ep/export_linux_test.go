package ep

import (
	"context"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

// NoWaitProvider is tcp;ofi_rxm without its wait descriptor.
const NoWaitProvider = "nowait"

func init() {
	p := remoteRDM("tcp;ofi_rxm", quirks{byAddress: true, noWait: true}, "")
	p.Name = NoWaitProvider
	providers = append(providers, p)
}

// saying is an endpoint that connects with other data than it is given.
type saying struct {
	ofi.Endpoint
	hello []byte
}

func (e saying) Connect([]byte) error { return e.Endpoint.Connect(e.hello) }

type mute struct{ Stream }

func (mute) Ended(error) {}

// DialSaying returns the listener's answer to a hello that it ought to refuse.
func (p *Provider) DialSaying(ctx context.Context, remote netip.AddrPort, hello []byte) error {
	if p.spec.RDM {
		dial := dialTCP
		if p.local {
			dial = dialUnix
		}
		sc, err := dial(ctx, netip.AddrPort{}, remote)
		if err != nil {
			return err
		}
		defer sc.Close()
		sc.write(hello[:greetingLen])
		_, err = sc.answer()
		return err
	}
	s, ep, err := p.openEndpoint(netip.AddrPort{}, remote)
	if err != nil {
		return err
	}
	outcome := make(chan error, 1)
	if _, err = s.connect(saying{ep, hello}, func(*Link) Stream { return mute{} }, func(err error) { outcome <- err }); err != nil {
		return err
	}
	return <-outcome
}

func FuzzRequest(f *testing.F) {
	addr := netip.MustParseAddrPort("[fe80::1%eth0]:80")
	f.Add(request{token{1}, 2, ofi.Oldest, addr, addr}.bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, ok := parseRequest(b); ok {
			again, ok := parseRequest(r.bytes())
			require.True(t, ok)
			require.Equal(t, r, again)
		}
	})
}
