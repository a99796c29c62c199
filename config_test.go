package fabricnet_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/host"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// checkBothFail checks that Listen and Dial fail, and mention every word.
func checkBothFail(t *testing.T, cfg fabricnet.Config, words ...string) {
	t.Helper()
	_, listenErr := listen(t, cfg, "tcp", testenv.Addr())
	_, dialErr := dial(t, cfg, "tcp", listenTCP(t).Addr().String())
	for _, err := range []error{listenErr, dialErr} {
		require.IsType(t, (*net.OpError)(nil), err)
		for _, word := range words {
			// The outer text has "tcp" in it whatever the cause.
			assert.ErrorContains(t, err.(*net.OpError).Err, word) //nolint:errorlint // Checked above.
		}
	}
}

// listed returns all the providers that cfg's listener considered.
func listed(t *testing.T, cfg fabricnet.Config) []string {
	t.Helper()
	ln, err := listen(t, cfg, "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	info := ln.(*fabricnet.Listener).Info()
	var names []string
	for _, skip := range info.Skipped {
		assert.NotEmpty(t, skip.Reason)
		names = append(names, skip.Provider)
	}
	return append(names, info.Providers...)
}

func TestProviderListParsing(t *testing.T) {
	for _, tt := range []struct {
		name, env string
		config    []string
		want      []string
	}{
		{"environment", "verbs,kernel", nil, []string{"verbs", "kernel"}},
		{"spaces and case", " Verbs , KERNEL ", nil, []string{"verbs", "kernel"}},
		{"blanks and repeats", ",kernel,,kernel,", nil, []string{"kernel"}},
		{"config", "", []string{" VERBS", "Kernel "}, []string{"verbs", "kernel"}},
		{"config beats environment", "nonsense", []string{"kernel"}, []string{"kernel"}},
	} {
		t.Run(tt.name, func(t *testing.T) {
			t.Setenv("FABRICNET_PROVIDERS", tt.env)
			assert.Equal(t, tt.want, listed(t, on(tt.config...)))
		})
	}
}

func TestEffectiveConfigHasWhatTheEnvironmentAdds(t *testing.T) {
	t.Setenv("FABRICNET_PROVIDERS", " SHM, kernel")
	t.Setenv("FABRICNET_DEVICE", " mlx5_0 ")
	t.Setenv("FABRICNET_EXCLUSIVE", "Yes")
	got, err := (&fabricnet.Config{ReadBuffer: 1}).Effective()
	require.NoError(t, err)
	assert.Equal(t, fabricnet.Config{Providers: []string{"shm", "kernel"}, Device: "mlx5_0", Exclusive: true, ReadBuffer: 1}, got)

	t.Setenv("FABRICNET_EXCLUSIVE", "perhaps")
	_, err = new(fabricnet.Config).Effective()
	assert.ErrorContains(t, err, "FABRICNET_EXCLUSIVE")
	assert.ErrorContains(t, got.Inspect(t.Context(), "verbz").Err, `no provider "verbz"`)
}

func TestUnknownProviderIsAnError(t *testing.T) {
	checkBothFail(t, on("kernel", "verbz"), `"verbz"`, "Config.Providers", "verbs")
	t.Setenv("FABRICNET_PROVIDERS", "verbz,kernel")
	checkBothFail(t, fabricnet.Config{}, `"verbz"`, "FABRICNET_PROVIDERS", "verbs")
}

func TestAbsentProviderListsThosePresent(t *testing.T) {
	needProvider(t)
	checkBothFail(t, on("cxi"), "no usable provider", "cxi", "tcp, ", "list the provider kernel")
}

func TestErrorSaysWhenFIProviderHidesAProvider(t *testing.T) {
	testenv.Once(t)
	// libfabric reads the variable once.
	if rerun(t, "env", "FI_PROVIDER=sockets") {
		checkBothFail(t, on("tcp"), "no usable provider", "FI_PROVIDER")
	}
}

// verbs is absent, cannot serve loopback, or finds the port closed.
func TestFallbackIsExplainedCountedAndLogged(t *testing.T) {
	ln := listenTCP(t)
	var log logBuffer
	cfg := on("verbs", "kernel")
	cfg.Logger = log.logger()
	before := fabricnet.ReadMetrics().Fallbacks

	c, err := dial(t, cfg, "tcp", ln.Addr().String())
	require.NoError(t, err)
	exchange(t, c, accept(t, ln))

	info := infoOf(t, c)
	assert.Equal(t, "kernel", info.Provider)
	require.Len(t, info.Skipped, 1)
	assert.Equal(t, "verbs", info.Skipped[0].Provider)
	assert.NotEmpty(t, info.Skipped[0].Reason)
	before["verbs"]++
	assert.Equal(t, before, fabricnet.ReadMetrics().Fallbacks)
	assert.Contains(t, log.String(),
		fmt.Sprintf(`fell back" from=verbs to=kernel remote=%v reason=%q`, ln.Addr(), info.Skipped[0].Reason))
}

func TestKernelProviderDialsPlainTCP(t *testing.T) {
	ln := listenTCP(t)
	c, err := dial(t, on("kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, fabricnet.Info{Provider: "kernel"}, infoOf(t, c))
	exchange(t, c, accept(t, ln))
}

func TestKernelProviderAcceptsPlainTCP(t *testing.T) {
	ln, err := listen(t, on("kernel"), "tcp", testenv.Addr())
	require.NoError(t, err)
	c, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer c.Close()
	server := accept(t, ln)
	assert.Equal(t, fabricnet.Info{Provider: "kernel"}, infoOf(t, server))
	exchange(t, c, server)
}

// besideKernel lists the provider under test and then the kernel's.
func besideKernel(t *testing.T) fabricnet.Config {
	t.Helper()
	if p, ok := host.Default().Providers.Lookup(testenv.Provider(), ""); !ok || p.TCPPort {
		t.Skipf("%s takes the TCP port; this runs on shm and on verbs", testenv.Provider())
	}
	needProvider(t)
	return on(testenv.Provider(), "kernel")
}

func TestOnePortServesFabricAndCurl(t *testing.T) {
	if _, err := exec.LookPath("curl"); err != nil {
		testenv.Missing(t, "%v", err)
	}
	cfg := besideKernel(t)
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg})
	assert.Equal(t, fabricnet.ListenerInfo{Providers: cfg.Providers}, ln.Info())

	client, err := dial(t, cfg, "tcp", ln.Addr().String())
	require.NoError(t, err)
	server := accept(t, ln)
	assert.Equal(t, cfg.Providers[0], infoOf(t, client).Provider)
	assert.Equal(t, cfg.Providers[0], infoOf(t, server).Provider)

	s := serveHTTP(t, ln, "http", func(w http.ResponseWriter, _ *http.Request) {
		c, _, err := http.NewResponseController(w).Hijack()
		if assert.NoError(t, err) {
			fmt.Fprint(c, "HTTP/1.0 200 OK\r\n\r\n", infoOf(t, c).Provider)
			c.Close()
		}
	})
	out, err := exec.CommandContext(t.Context(), "curl", "-sS", "--noproxy", "*", s.url).CombinedOutput()
	require.NoError(t, err, "%s", out)
	assert.Equal(t, "kernel", string(out))
	exchange(t, client, server)
}

func TestBusyPortOnOneProviderFailsTheListener(t *testing.T) {
	cfg, busy := besideKernel(t), listenTCP(t)
	_, err := listen(t, cfg, "tcp", busy.Addr().String())
	require.ErrorIs(t, err, syscall.EADDRINUSE)

	_, err = listen(t, on(cfg.Providers[0]), "tcp", busy.Addr().String())
	require.ErrorIs(t, err, syscall.EADDRINUSE, "a fabric alone takes the TCP port too")

	// The failed calls gave the fabric's port back.
	require.NoError(t, busy.Close())
	_, err = listen(t, on(cfg.Providers[0]), "tcp", busy.Addr().String())
	assert.NoError(t, err)
}

func TestInfoOfSeesThroughTLS(t *testing.T) {
	client, server := tlsPair(t)
	assert.Equal(t, testenv.Provider(), infoOf(t, client).Provider)
	assert.Equal(t, testenv.Provider(), infoOf(t, tls.Client(server, nil)).Provider)
	if testenv.OnVerbs() {
		assert.NotEmpty(t, infoOf(t, client).Device)
	}

	other, _ := net.Pipe()
	for _, c := range []net.Conn{nil, other, tls.Client(other, nil)} {
		_, ok := fabricnet.InfoOf(c)
		assert.False(t, ok, "%T", c)
	}
}

// Database drivers would read the descriptor behind the connection's back.
func TestConnHasNoDescriptor(t *testing.T) {
	assert.NotImplements(t, (*syscall.Conn)(nil), new(fabricnet.Conn))
}

func TestMemoryLimitThatMakesNoSenseFailsWhereverAFabricIsListed(t *testing.T) {
	testenv.Once(t)
	if testenv.Provider() != "tcp" {
		t.Skip("it is the same on every provider")
	}
	if !rerun(t, "env", "FABRICNET_MEMORY=4Gigs") {
		return
	}
	for _, cfg := range []fabricnet.Config{on("tcp"), on("verbs", "kernel"), on("kernel", "shm")} {
		checkBothFail(t, cfg, `FABRICNET_MEMORY="4Gigs"`)
	}
	assert.Equal(t, []string{"kernel"}, listed(t, on("kernel")))

	fabricnet.SetMemoryLimit(1 << 30) // The program's own limit replaces the variable.
	assert.Equal(t, []string{"verbs", "kernel"}, listed(t, on("verbs", "kernel")))
}

func TestUnlimitedMemoryCarriesBulkData(t *testing.T) {
	if !rerun(t, "env", "FABRICNET_MEMORY=unlimited") {
		return
	}
	require.EqualValues(t, int64(math.MaxInt64), fabricnet.ReadMetrics().MemoryLimit)
	client, server := testenv.Pair(t)
	transfer(t, client, server, 4<<20)
}

// These tests are of a program that has changed its two lines and set nothing. They run
// in every build, and on the address of an RDMA device where there is one.

func useDefaults(t *testing.T) { t.Setenv("FABRICNET_PROVIDERS", "") }

func sayHello(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "hello") }

func TestDefaultIsShmVerbsAndKernel(t *testing.T) {
	useDefaults(t)
	assert.Equal(t, []string{"verbs", "shm", "kernel"}, listed(t, fabricnet.Config{}), "verbs is left out of loopback, and so comes first")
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
	assert.Equal(t, "shm", infoOf(t, client).Provider)
	exchange(t, client, accept(t, ln))

	client, err = dial(t, on("verbs", "kernel"), "tcp", ln.Addr().String()) // That is what a dial from another host is left with.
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

func TestSpinComesFromTheEnvironment(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"": 0, "50us": 50 * time.Microsecond, " 50 µs ": 50 * time.Microsecond, "1.5MS": 1500 * time.Microsecond, "Off": -1, "0": -1, "-1s": -1,
	} {
		t.Setenv("FABRICNET_SPIN", value)
		got, err := new(fabricnet.Config).Effective()
		require.NoError(t, err)
		assert.Equal(t, want, got.Spin, value)
	}
	t.Setenv("FABRICNET_SPIN", "50")
	_, err := new(fabricnet.Config).Effective()
	require.ErrorContains(t, err, `FABRICNET_SPIN is "50": set it to a time with its unit`)
	got, err := (&fabricnet.Config{Spin: time.Second}).Effective()
	require.NoError(t, err)
	assert.Equal(t, time.Second, got.Spin, "the program's own setting comes first")
}
