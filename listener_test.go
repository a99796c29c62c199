package fabricnet_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// host6 is testenv.Host for IPv6.
func host6() string {
	if addr := os.Getenv("RDMA_ADDR6"); addr != "" && testenv.OnVerbs() {
		return addr
	}
	return "::1"
}

// secondHost is a local address other than testenv.Host. In the guest it is
// the other RDMA device's.
func secondHost() string {
	if addr := os.Getenv("RDMA_PEER_ADDR"); addr != "" && testenv.OnVerbs() {
		return addr
	}
	return "127.0.0.2"
}

func needLoopback(t *testing.T) {
	t.Helper()
	if testenv.OnVerbs() {
		t.Skip("RDMA has no loopback")
	}
	needProvider(t)
}

// at returns the address of ln's port on host.
func at(host string, ln net.Listener) string {
	return net.JoinHostPort(host, strconv.Itoa(ln.Addr().(*net.TCPAddr).Port))
}

// checkReaches checks that dialing address reaches ln, and that both ends
// know it as want.
func checkReaches(t *testing.T, ln net.Listener, network, address, want string) {
	t.Helper()
	client, err := dial(t, testenv.Config(), network, address)
	require.NoError(t, err)
	server := testenv.Accept(t, ln)
	assert.Equal(t, want, client.RemoteAddr().(*net.TCPAddr).String())
	assert.Equal(t, want, server.LocalAddr().(*net.TCPAddr).String())
	assert.Equal(t, client.LocalAddr().(*net.TCPAddr).String(), server.RemoteAddr().(*net.TCPAddr).String())
	exchange(t, client, server)
}

func TestListenOnOneAddress(t *testing.T) {
	needProvider(t)
	for _, tt := range []struct{ network, host, want string }{
		{"tcp", testenv.Host(), testenv.Host()},
		{"tcp4", testenv.Host(), testenv.Host()},
		{"tcp", "::ffff:" + testenv.Host(), testenv.Host()},
		{"tcp", host6(), host6()},
		{"tcp6", host6(), host6()},
	} {
		t.Run(tt.network+" "+tt.host, func(t *testing.T) {
			ln, err := listen(t, testenv.Config(), tt.network, net.JoinHostPort(tt.host, "0"))
			require.NoError(t, err)
			assert.Equal(t, at(tt.want, ln), ln.Addr().String())
			checkReaches(t, ln, tt.network, at(tt.host, ln), at(tt.want, ln))

			_, err = dial(t, testenv.Config(), "tcp", at(secondHost(), ln))
			assert.ErrorIs(t, err, syscall.ECONNREFUSED)
		})
	}
}

func TestListenOnWildcard(t *testing.T) {
	if !isolated(t) {
		return
	}
	needProvider(t)
	for _, tt := range []struct {
		network, address string
		ipv4, ipv6       bool
	}{
		{"tcp", "", true, true},
		{"tcp", ":0", true, true},
		{"tcp", "0.0.0.0:0", true, true},
		{"tcp", "[::]:0", true, true},
		{"tcp4", ":0", true, false},
		{"tcp4", "0.0.0.0:0", true, false},
		{"tcp6", ":0", false, true},
		{"tcp6", "[::]:0", false, true},
	} {
		t.Run(tt.network+" "+tt.address, func(t *testing.T) {
			oracle, err := net.Listen(tt.network, tt.address)
			require.NoError(t, err)
			oracle.Close()
			ln, err := listen(t, testenv.Config(), tt.network, tt.address)
			require.NoError(t, err)
			assert.Equal(t, at(oracle.Addr().(*net.TCPAddr).IP.String(), ln), ln.Addr().String())

			for host, served := range map[string]bool{testenv.Host(): tt.ipv4, secondHost(): tt.ipv4, host6(): tt.ipv6} {
				if served {
					checkReaches(t, ln, "tcp", at(host, ln), at(host, ln))
					continue
				}
				_, err := dial(t, testenv.Config(), "tcp", at(host, ln))
				assert.ErrorIs(t, err, syscall.ECONNREFUSED, host)
			}
		})
	}
}

// verbs would bind its device's address, and so publish a local service.
func TestLoopbackNeverListensOnVerbs(t *testing.T) {
	for _, address := range []string{"127.0.0.1:0", "[::1]:0"} {
		ln, err := listen(t, on("verbs", "kernel"), "tcp", address)
		require.NoError(t, err)
		assert.Equal(t, []string{"kernel"}, ln.(*fabricnet.Listener).Info().Providers)
	}
}

func TestHostNames(t *testing.T) {
	needLoopback(t)
	ln, err := listen(t, testenv.Config(), "tcp", "localhost:0")
	require.NoError(t, err)
	want := at("127.0.0.1", ln)
	assert.Equal(t, want, ln.Addr().String())
	// An empty or unspecified host means this one. "::" is refused on ::1 first.
	for _, host := range []string{"localhost", "", "0.0.0.0", "::"} {
		checkReaches(t, ln, "tcp", at(host, ln), want)
	}
}

func TestServiceNames(t *testing.T) {
	if !isolated(t) {
		return
	}
	needProvider(t)
	address := net.JoinHostPort(testenv.Host(), "https")
	ln, err := listen(t, testenv.Config(), "tcp", address)
	require.NoError(t, err)
	checkReaches(t, ln, "tcp", address, net.JoinHostPort(testenv.Host(), "443"))
}

func TestLinkLocalAddressKeepsItsZone(t *testing.T) {
	if testenv.Provider() == "kernel" {
		t.Skip("package net drops a listener's zone")
	}
	if !isolated(t) {
		return
	}
	needProvider(t)
	setup := "addr replace fe80::1/64 dev veth0 nodad"
	if os.Getenv("RDMA_DRIVER") == "" { // The guest has the link already.
		setup = "link add veth0 up type veth peer name veth1\nlink set veth1 up\n" + setup
	}
	ip := exec.Command("ip", "-batch", "-")
	ip.Stdin = strings.NewReader(setup + "\n")
	out, err := ip.CombinedOutput()
	require.NoError(t, err, "%s", out)

	const host = "fe80::1%veth0"
	ln, err := listen(t, testenv.Config(), "tcp", net.JoinHostPort(host, "0"))
	require.NoError(t, err)
	assert.Equal(t, at(host, ln), ln.Addr().String())
	checkReaches(t, ln, "tcp", ln.Addr().String(), at(host, ln))
}

// shape is what callers can tell about an error from Listen or Dial.
func shape(t *testing.T, err error) string {
	t.Helper()
	require.IsType(t, (*net.OpError)(nil), err)
	op, _ := errors.AsType[*net.OpError](err)
	errno, _ := errors.AsType[syscall.Errno](err)
	_, addr := errors.AsType[*net.AddrError](err)
	_, dns := errors.AsType[*net.DNSError](err)
	_, network := errors.AsType[net.UnknownNetworkError](err)
	return fmt.Sprintf("op=%s net=%s source=%v addr=%v timeout=%t errno=%d AddrError=%t DNSError=%t UnknownNetworkError=%t",
		op.Op, op.Net, op.Source, op.Addr, op.Timeout(), errno, addr, dns, network)
}

func TestBadAddressesFailAsInPackageNet(t *testing.T) {
	for _, tt := range []struct{ network, address string }{
		{"sctp", "127.0.0.1:1"},
		{"", "127.0.0.1:1"},
		{"tcp", "127.0.0.1"},
		{"tcp", "::1:1"},
		{"tcp", "[::1:1"},
		{"tcp", "127.0.0.1:65536"},
		{"tcp", "127.0.0.1:-1"},
		{"tcp", "127.0.0.1:no-such-service"},
		{"tcp4", "[::1]:1"},
		{"tcp6", "127.0.0.1:1"},
	} {
		t.Run(tt.network+" "+tt.address, func(t *testing.T) {
			_, want := net.Listen(tt.network, tt.address)
			_, got := listen(t, testenv.Config(), tt.network, tt.address)
			assert.Equal(t, shape(t, want), shape(t, got))
			assert.EqualError(t, got, want.Error())

			_, want = net.Dial(tt.network, tt.address)
			_, got = dial(t, testenv.Config(), tt.network, tt.address)
			assert.Equal(t, shape(t, want), shape(t, got))
			assert.EqualError(t, got, want.Error())
		})
	}
}

func TestListenOnForeignAddressFailsAsInPackageNet(t *testing.T) {
	if !isolated(t) {
		return
	}
	needProvider(t)
	const address = "203.0.113.1:0"
	_, want := net.Listen("tcp", address)
	_, got := listen(t, testenv.Config(), "tcp", address)
	assert.Equal(t, shape(t, want), shape(t, got), "%v", got)
}
