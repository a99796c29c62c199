package nettest_test

import (
	"context"
	"net"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
	"github.com/fabricnet/fabricnet/nettest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// Kernel TCP is the oracle: the suite asks for nothing that it does not do.
func TestKernelTCP(t *testing.T) {
	testenv.Once(t)
	nettest.Suite{Listen: net.Listen, Dial: new(net.Dialer).DialContext}.Run(t)
}

func TestKernelProvider(t *testing.T) {
	testenv.Once(t)
	suiteOn(t, "kernel", "").Run(t)
}

func TestFabric(t *testing.T) {
	testenv.Listen(t).Close() // Skips, or fails in CI, if the provider is missing.
	suiteOn(t, testenv.Provider(), testenv.Host()).Run(t)
}

// suiteOn returns a suite that fails t for any connection on another provider.
func suiteOn(t *testing.T, provider, host string) nettest.Suite {
	cfg := fabricnet.Config{Providers: []string{provider}}
	check := func(c net.Conn, err error) (net.Conn, error) {
		if err == nil {
			info, _ := fabricnet.InfoOf(c)
			assert.Equal(t, provider, info.Provider)
		}
		return c, err
	}
	return nettest.Suite{
		Host: host,
		Listen: func(network, address string) (net.Listener, error) {
			ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(t.Context(), network, address)
			if err != nil {
				return nil, err
			}
			return checkedListener{ln.(*fabricnet.Listener), check}, nil
		},
		Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			return check((&fabricnet.Dialer{Config: cfg}).DialContext(ctx, network, address))
		},
	}
}

type checkedListener struct {
	*fabricnet.Listener
	check func(net.Conn, error) (net.Conn, error)
}

func (l checkedListener) Accept() (net.Conn, error) { return l.check(l.Listener.Accept()) }
