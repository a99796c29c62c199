package fabricnet_test

import (
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// The providers tcp and kernel both use the TCP port. A fleet moves from one to the other
// while its dialers list both.

var bothOrders = []fabricnet.Config{on("tcp", "kernel"), on("kernel", "tcp")}

func needTCPProvider(t *testing.T) {
	t.Helper()
	if testenv.Provider() != "tcp" {
		t.Skip("it is about the provider tcp")
	}
	needProvider(t)
}

func TestListenerCannotAskForTwoProvidersOnTheTCPPort(t *testing.T) {
	for both, cfg := range map[string]fabricnet.Config{
		"tcp and kernel":  on("tcp", "kernel"),
		"sockets and tcp": on("sockets", "verbs", "tcp"),
	} {
		_, err := listen(t, cfg, "tcp", "127.0.0.1:0")
		assert.ErrorContains(t, err, both+" in Config.Providers both need the TCP port")
	}
}

func TestFleetMovesFromTCPToKernelByItsEnvironment(t *testing.T) {
	needTCPProvider(t)
	steps := []struct{ list, serves string }{
		{"verbs,tcp", "tcp"},
		{"verbs,tcp,kernel", "tcp"},
		{"verbs,kernel,tcp", "kernel"},
		{"", "kernel"},
	}
	for s, server := range steps {
		t.Setenv("FABRICNET_PROVIDERS", server.list)
		ln, err := listen(t, fabricnet.Config{}, "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		require.Equal(t, []string{server.serves}, ln.(*fabricnet.Listener).Info().Providers)
		go http.Serve(ln, http.HandlerFunc(sayHello)) //nolint:errcheck // It ends with the listener.

		// During a step, its processes meet those of the step before.
		for _, client := range steps[max(s-1, 0):min(s+2, len(steps))] {
			t.Setenv("FABRICNET_PROVIDERS", client.list)
			c, err := dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
			require.NoError(t, err, "%q to %q", client.list, server.list)
			assert.Equal(t, server.serves, infoOf(t, c).Provider, "%q to %q", client.list, server.list)
			requireHello(t, c)
		}
	}
}

func requireHello(t *testing.T, c net.Conn) {
	t.Helper()
	_, err := c.Write([]byte("GET / HTTP/1.0\r\n\r\n"))
	require.NoError(t, err)
	var reply strings.Builder
	_, err = c.(*fabricnet.Conn).WriteTo(&reply)
	require.NoError(t, err)
	require.Regexp(t, `(?s)^HTTP/1.0 200 .*hello$`, reply.String())
}

func TestDialerWithTCPAndKernelReachesAServerThatSaysNothing(t *testing.T) {
	needTCPProvider(t)
	for _, cfg := range bothOrders {
		ln := listenTCP(t)
		d := fabricnet.Dialer{Config: cfg, FallbackDelay: 50 * time.Millisecond, Timeout: patience}
		c, err := d.Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		require.Equal(t, "kernel", infoOf(t, c).Provider)
		server := accept(t, ln)
		for server.RemoteAddr().String() != c.LocalAddr().String() { // The provider tcp has tried first.
			server = accept(t, ln)
		}
		exchange(t, c, server)
		require.NoError(t, c.Close())

		// That silence says nothing of a listener on tcp, which kernel would connect to in vain.
		c, err = dial(t, cfg, "tcp", testenv.Listen(t).Addr().String())
		require.NoError(t, err)
		assert.Equal(t, "tcp", infoOf(t, c).Provider)
	}
}

func TestDialerWithTCPAndKernelDoesNotWaitOnAnHTTPServer(t *testing.T) {
	needTCPProvider(t)
	server := httptest.NewServer(http.HandlerFunc(sayHello))
	defer server.Close()
	for _, cfg := range bothOrders {
		d := fabricnet.Dialer{Config: cfg, FallbackDelay: -1, Timeout: 5 * time.Second} // Only an answer ends the first attempt.
		c, err := d.Dial("tcp", server.Listener.Addr().String())
		require.NoError(t, err)
		requireHello(t, c)
		require.NoError(t, c.Close())
	}
}

func TestRefusalOnTCPIsNotRetriedOnKernel(t *testing.T) {
	needTCPProvider(t)
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: on("tcp"), MaxConns: 1})
	testenv.Dial(t, ln.Addr().String())
	for _, cfg := range bothOrders {
		_, err := dial(t, cfg, "tcp", ln.Addr().String())
		assert.ErrorContains(t, err, "MaxConns", "kernel would have connected, and carried nothing")
	}
}
