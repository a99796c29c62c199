package fabricnet_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are of a program that has changed its two lines and set nothing. They run
// in every build, and on the address of an RDMA device where there is one.

func useDefaults(t *testing.T) { t.Setenv("FABRICNET_PROVIDERS", "") }

func sayHello(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

func TestDefaultIsVerbsThenKernel(t *testing.T) {
	useDefaults(t)
	assert.Equal(t, []string{"verbs", "kernel"}, listed(t, fabricnet.Config{}))
}

func TestDefaultServesCurl(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Missing(t, "%v", err)
	}
	addresses := []string{testenv.Addr(), "127.0.0.1:0"}
	useDefaults(t)
	for _, address := range addresses {
		ln, err := fabricnet.Listen("tcp", address)
		require.NoError(t, err)
		s := serveHTTP(t, ln, "http", sayHello)
		out, err := exec.CommandContext(t.Context(), "curl", "-sS", "--noproxy", "*", s.url).CombinedOutput()
		require.NoError(t, err, "%s", out)
		assert.Equal(t, "hello", string(out))
	}
}

func TestDefaultReachesAPlainServer(t *testing.T) {
	server := &httptest.Server{Listener: listenTCP(t), Config: &http.Server{Handler: http.HandlerFunc(sayHello)}}
	server.Start()
	defer server.Close()
	useDefaults(t)
	client := http.Client{Transport: &http.Transport{DialContext: fabricnet.DialContext}, Timeout: patience}
	defer client.CloseIdleConnections()
	resp, err := client.Get(server.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	require.NoError(t, err)
	assert.Equal(t, "hello", string(body))
}

func TestDefaultSendsAPlainServerNothingOfItsOwn(t *testing.T) {
	ln := listenTCP(t)
	useDefaults(t)
	client, err := dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
	require.NoError(t, err)
	server := accept(t, ln)
	require.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String(), "another connection came first")
	exchange(t, server, client)
}

func TestDefaultTakesRDMAWhereBothEndsHaveIt(t *testing.T) {
	if !testenv.OnVerbs() {
		t.Skip("it needs an RDMA device; make test-rdma runs this")
	}
	want, address := "verbs", testenv.Addr()
	if testenv.OnSoftIWARP() { // It would take the TCP port from plain clients.
		want = "kernel"
	}
	useDefaults(t)
	ln, err := listen(t, fabricnet.Config{}, "tcp", address)
	require.NoError(t, err)
	client, err := dial(t, fabricnet.Config{}, "tcp", ln.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, want, infoOf(t, client).Provider)
	exchange(t, client, accept(t, ln))
}

func TestDefaultAllowsAListenerForEachIPVersionOnOnePort(t *testing.T) {
	if !isolated(t) {
		return
	}
	host := testenv.Host()
	useDefaults(t)
	four, err := listen(t, fabricnet.Config{}, "tcp4", ":8080")
	require.NoError(t, err)
	six, err := listen(t, fabricnet.Config{}, "tcp6", ":8080")
	require.NoError(t, err)
	for ln, host := range map[net.Listener]string{four: host, six: "::1"} {
		client, err := dial(t, fabricnet.Config{}, "tcp", net.JoinHostPort(host, "8080"))
		require.NoError(t, err)
		exchange(t, client, accept(t, ln))
	}
}
