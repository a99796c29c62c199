package fabricnet_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"expvar"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http/httptrace"
	"os"
	"runtime"
	"runtime/trace"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// fabricPair is testenv.Pair for what only fabrics report.
func fabricPair(t *testing.T) (client, server *fabricnet.Conn) {
	t.Helper()
	if testenv.Provider() == "kernel" {
		t.Skip("the kernel provider counts bytes only")
	}
	return testenv.Pair(t)
}

// fillWindow writes to a peer that is not reading until a Write has waited
// for credit, and returns the number of bytes written.
func fillWindow(t *testing.T, c *fabricnet.Conn) (written int) {
	t.Helper()
	data := make([]byte, 8<<20)
	for end := time.Now().Add(patience); c.Stats().SendWindow > 0 || c.Stats().Blocked == 0; {
		require.True(t, time.Now().Before(end), "Write never waited for credit: %+v", c.Stats())
		require.NoError(t, c.SetWriteDeadline(time.Now().Add(50*time.Millisecond)))
		n, err := c.Write(data)
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		written += n
	}
	return written
}

func TestBytesAreCounted(t *testing.T) {
	client, server := testenv.Pair(t)
	before := fabricnet.ReadMetrics()
	transfer(t, client, server, 1<<20)
	transfer(t, server, client, 10)
	check := func() {
		t.Helper()
		assert.EqualValues(t, 1<<20, client.Stats().BytesWritten)
		assert.EqualValues(t, 1<<20, server.Stats().BytesRead)
		assert.EqualValues(t, 10, server.Stats().BytesWritten)
		assert.EqualValues(t, 10, client.Stats().BytesRead)
		now := fabricnet.ReadMetrics()
		assert.EqualValues(t, 1<<20+10, now.BytesWritten-before.BytesWritten)
		assert.EqualValues(t, 1<<20+10, now.BytesRead-before.BytesRead)
	}
	check()
	require.NoError(t, client.Close())
	require.NoError(t, server.Close())
	check()
}

func TestMessagesAndMemoryAreCounted(t *testing.T) {
	const rounds = 10
	client, server := fabricPair(t)
	before := fabricnet.ReadMetrics()
	for range rounds {
		exchange(t, client, server)
	}

	stats, now := client.Stats(), fabricnet.ReadMetrics()
	assert.GreaterOrEqual(t, stats.MessagesSent, int64(rounds))
	assert.GreaterOrEqual(t, stats.MessagesReceived, int64(rounds))
	assert.Zero(t, stats.Blocked)
	assert.Positive(t, stats.RingBytes)

	assert.GreaterOrEqual(t, now.MessagesSent-before.MessagesSent, int64(2*rounds))
	assert.GreaterOrEqual(t, now.MessagesReceived-before.MessagesReceived, int64(2*rounds))
	assert.GreaterOrEqual(t, now.Completions-before.Completions, int64(2*rounds))
	onLibfabric := testenv.Provider() != "shm"
	assert.True(t, now.Calls > before.Calls || !onLibfabric)
	assert.Greater(t, now.Spins+now.Sleeps, before.Spins+before.Sleeps)
	assert.GreaterOrEqual(t, now.Connections, int64(2))
	assert.True(t, now.BuffersInUse > 0 || !onLibfabric)
	assert.Positive(t, now.RegisteredBytes)
	assert.LessOrEqual(t, now.RegisteredBytes, now.MemoryLimit)
}

func TestStatsShowAFullWindow(t *testing.T) {
	client, server := fabricPair(t)
	assert.GreaterOrEqual(t, client.Stats().SendWindow, 256<<10)
	before := fabricnet.ReadMetrics()

	written := fillWindow(t, client)
	assert.GreaterOrEqual(t, fabricnet.ReadMetrics().Blocked-before.Blocked, client.Stats().Blocked)
	require.NoError(t, client.CloseWrite())
	assert.Eventually(t, func() bool { return server.Stats().Unread == written }, patience, time.Millisecond)
	assert.Equal(t, written, server.Stats().ReceiveWindow)
}

func TestResetsAreCountedByCause(t *testing.T) {
	client, server := fabricPair(t)
	before := fabricnet.ReadMetrics().Resets["peer"]
	require.NoError(t, client.SetLinger(0))
	require.NoError(t, client.Close())
	_, err := server.Read(make([]byte, 1))
	require.ErrorIs(t, err, syscall.ECONNRESET)
	assert.Eventually(t, func() bool { return fabricnet.ReadMetrics().Resets["peer"] > before }, patience, time.Millisecond)
}

func TestSetMemoryLimitReturnsThePreviousOne(t *testing.T) {
	initial := fabricnet.SetMemoryLimit(-1)
	defer fabricnet.SetMemoryLimit(initial)
	assert.Equal(t, initial, fabricnet.SetMemoryLimit(initial+4096))
	assert.Equal(t, initial+4096, fabricnet.SetMemoryLimit(-1))
	assert.Equal(t, initial+4096, fabricnet.ReadMetrics().MemoryLimit)
}

func TestMetricsPlugIntoExpvar(t *testing.T) {
	client, server := testenv.Pair(t)
	exchange(t, client, server)

	v := expvar.Func(func() any { return fabricnet.ReadMetrics() })
	var got fabricnet.Metrics
	require.NoError(t, json.Unmarshal([]byte(v.String()), &got))
	assert.Positive(t, got.BytesRead)
	assert.Equal(t, fabricnet.ReadMetrics().BytesRead, got.BytesRead)
}

func TestLoggerGetsConnectionEvents(t *testing.T) {
	var log logBuffer
	cfg := testenv.Config()
	cfg.Logger = log.logger()
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg})
	client, err := dial(t, cfg, "tcp", ln.Addr().String())
	require.NoError(t, err)
	server := testenv.Accept(t, ln)

	events, provider := log.String(), testenv.Provider()
	assert.Contains(t, events, fmt.Sprintf(`listening" providers=[%s] addr=%v`, provider, ln.Addr()))
	assert.Contains(t, events, fmt.Sprintf(`connected" provider=%s local=%v remote=%v`, provider, client.LocalAddr(), ln.Addr()))
	assert.Contains(t, events, fmt.Sprintf(`accepted" provider=%s local=%v remote=%v`, provider, ln.Addr(), client.LocalAddr()))

	exchange(t, client, server)
	assert.Equal(t, events, log.String(), "reads and writes are not events")
}

func TestNoLoggerMeansSilence(t *testing.T) {
	testenv.Once(t)
	if !rerun(t, "env") { // The default logger is the whole process's.
		return
	}
	var log logBuffer
	slog.SetDefault(log.logger())
	client, server := testenv.Pair(t)
	exchange(t, client, server)
	_, err := dial(t, on("verbs", "kernel"), "tcp", listenTCP(t).Addr().String())
	require.NoError(t, err)
	assert.Empty(t, log.String())
}

func TestWaitsAreTraceRegions(t *testing.T) {
	testenv.Once(t)
	if trace.IsEnabled() {
		t.Skip("the tracer is in use")
	}
	client, _ := fabricPair(t)
	var out bytes.Buffer
	require.NoError(t, trace.Start(&out))
	defer trace.Stop()
	fillWindow(t, client)
	require.NoError(t, client.SetReadDeadline(time.Now().Add(250*time.Millisecond)))
	_, err := client.Read(make([]byte, 1))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
	trace.Stop()

	for _, name := range []string{"fabricnet.read", "fabricnet.write"} {
		// The length ahead of a string tells it from the end of a function's name.
		entry := append([]byte{byte(len(name))}, name...)
		assert.True(t, bytes.Contains(out.Bytes(), entry), "the trace has no region %s", name)
	}
}

// metricsOf counts the bytes of both lanes, since a busy host can make any endpoint spill.
func metricsOf(provider string) fabricnet.ProviderMetrics {
	all := fabricnet.ReadMetrics()
	m := all.Providers[provider]
	m.BytesRead, m.BytesWritten = 0, 0
	for _, lane := range all.Lanes {
		if lane.Provider == provider {
			m.BytesRead, m.BytesWritten = m.BytesRead+lane.BytesRead, m.BytesWritten+lane.BytesWritten
		}
	}
	return m
}

func eventually(t *testing.T, check func() bool) {
	t.Helper()
	require.Eventually(t, check, patience, time.Millisecond)
}

func statusOf(c net.Conn) (fabricnet.ConnStatus, bool) {
	list := fabricnet.Connections()
	i := slices.IndexFunc(list, func(s fabricnet.ConnStatus) bool {
		return s.Local.String() == c.LocalAddr().String() && s.Remote.String() == c.RemoteAddr().String()
	})
	if i < 0 {
		return fabricnet.ConnStatus{}, false
	}
	return list[i], true
}

func TestMetricsTellProvidersApart(t *testing.T) {
	for provider, pair := range map[string]func(*testing.T) (a, b net.Conn){testenv.Provider(): providerPair, "kernel": kernelPair} {
		before := metricsOf(provider)
		a, b := pair(t)
		transfer(t, a, b, 1000)
		after := metricsOf(provider)
		assert.Equal(t, []int64{2, 1, 1, 1000, 1000}, []int64{
			after.Connections - before.Connections, after.Dials - before.Dials, after.Accepts - before.Accepts,
			after.BytesRead - before.BytesRead, after.BytesWritten - before.BytesWritten,
		}, provider)
		require.NoError(t, errors.Join(a.Close(), b.Close()))
		assert.Equal(t, before.Connections, metricsOf(provider).Connections)
	}
}

func TestFailuresHaveACauseToMatchAndToCount(t *testing.T) {
	fabricPair(t)
	name, cfg := testenv.Provider(), testenv.Config()
	requireFails := func(ln net.Listener, cause string, want error) {
		t.Helper()
		before := metricsOf(name)
		_, err := (&fabricnet.Dialer{Config: cfg, Timeout: 2 * time.Second}).Dial("tcp", ln.Addr().String())
		require.Error(t, err)
		for _, sentinel := range []error{fabricnet.ErrUnavailable, fabricnet.ErrBacklogFull, fabricnet.ErrMemoryLimit} {
			assert.Equal(t, sentinel == want, errors.Is(err, sentinel), "%v is %v", err, sentinel) //nolint:errorlint // They are the sentinels.
		}
		assert.Equal(t, before.DialFailures[cause]+1, metricsOf(name).DialFailures[cause], cause)
		if cause == "backlog" || cause == "limit" {
			eventually(t, func() bool { return metricsOf(name).Refusals[cause] > before.Refusals[cause] })
		}
	}
	full := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg, Backlog: 1})
	testenv.Dial(t, full.Addr().String())
	requireFails(full, "backlog", fabricnet.ErrBacklogFull)

	limited := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg, MaxConns: 1})
	testenv.Dial(t, limited.Addr().String())
	requireFails(limited, "limit", nil)
	require.NoError(t, limited.Close())
	requireFails(limited, "refused", nil)
}

func TestMemoryLimitIsAnErrorToMatch(t *testing.T) {
	if !rerun(t, "env", "FABRICNET_MEMORY=1KiB") {
		return
	}
	_, err := dial(t, testenv.Config(), "tcp", testenv.Listen(t).Addr().String())
	if testenv.Provider() != "kernel" {
		require.ErrorIs(t, err, fabricnet.ErrMemoryLimit)
		assert.Equal(t, map[string]int64{"memory": 1}, metricsOf(testenv.Provider()).DialFailures)
	}
}

func TestAbsentProviderIsListedAndMatchesAndFallbacksAreCounted(t *testing.T) {
	needProvider(t)
	listed := map[string]fabricnet.ProviderInfo{}
	for _, p := range fabricnet.Providers(t.Context()) {
		listed[p.Name] = p
	}
	require.NoError(t, listed[testenv.Provider()].Err)
	require.NoError(t, listed["kernel"].Err)
	require.ErrorIs(t, listed["cxi"].Err, fabricnet.ErrUnavailable)
	if testenv.OnVerbs() {
		assert.NotEmpty(t, listed[testenv.Provider()].Devices[0].Addrs)
	}

	ln := listenTCP(t)
	_, err := dial(t, on("cxi"), "tcp", ln.Addr().String())
	require.ErrorIs(t, err, fabricnet.ErrUnavailable)
	before := metricsOf("shm").Fallbacks["unavailable"]
	_, err = dial(t, on("shm", "kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, before+1, metricsOf("shm").Fallbacks["unavailable"])

	require.NoError(t, ln.Close())
	_, err = dial(t, on("verbs", "kernel"), "tcp", ln.Addr().String())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.NotErrorIs(t, err, fabricnet.ErrUnavailable)
}

func TestBlockedTimeRisesDuringAStall(t *testing.T) {
	client, server := fabricPair(t)
	before := fabricnet.ReadMetrics().Blocked
	written := run(func() error {
		_, err := client.Write(make([]byte, 8<<20))
		return err
	})
	const long = 100 * time.Millisecond
	eventually(t, func() bool { return client.Stats().Blocked > long && fabricnet.ReadMetrics().Blocked > before+long })
	during := fabricnet.ReadMetrics().Blocked
	_, err := io.CopyN(io.Discard, server, 8<<20)
	require.NoError(t, errors.Join(err, <-written))
	after := fabricnet.ReadMetrics().Blocked
	assert.GreaterOrEqual(t, after, during)
	assert.Equal(t, after, fabricnet.ReadMetrics().Blocked)
}

func TestKernelBytesShowDuringACopy(t *testing.T) {
	client, in := kernelPair(t)
	out, server := kernelPair(t)
	before := metricsOf("kernel").BytesRead
	copied := run(func() error {
		_, err := io.Copy(out, in)
		return err
	})
	const size = 100_000
	transfer(t, client, server, size)
	eventually(t, func() bool {
		from, _ := fabricnet.StatsOf(in)
		to, _ := fabricnet.StatsOf(out)
		return min(from.BytesRead, to.BytesWritten) >= size-2
	})
	require.NoError(t, errors.Join(client.Close(), <-copied))
	assert.EqualValues(t, 2*size, metricsOf("kernel").BytesRead-before)
}

func TestConnectionsListsEachUntilItIsClosed(t *testing.T) {
	for _, pair := range []func(*testing.T) (a, b net.Conn){providerPair, kernelPair} {
		client, server := pair(t)
		exchange(t, client, server)
		_, err := client.Write(make([]byte, 100))
		require.NoError(t, err)
		eventually(t, func() bool {
			s, _ := statusOf(server)
			c, _ := statusOf(client)
			return s.Stats.Unread == 100 && s.Idle > 20*time.Millisecond && s.RoundTrip > 0 && c.RoundTrip > 0
		})
		s, _ := statusOf(server)
		c, _ := statusOf(client)
		assert.True(t, s.Accepted && !c.Accepted)
		assert.Equal(t, infoOf(t, client), c.Info)
		assert.Equal(t, s.Stats.BytesRead+100, c.Stats.BytesWritten)
		assert.Positive(t, c.Stats.SendWindow)
		assert.Positive(t, c.Stats.ReceiveWindow)
		assert.Greater(t, c.Age, 10*time.Millisecond)

		_, err = server.(*fabricnet.Conn).ReadFunc(func([]byte) int { return 1 })
		require.NoError(t, err)
		s, _ = statusOf(server)
		assert.Equal(t, 99, s.Stats.Unread)

		require.NoError(t, client.Close())
		_, listed := statusOf(client)
		assert.False(t, listed)
	}
}

func TestListKeepsNoDroppedConnectionAlive(t *testing.T) {
	needProvider(t)
	for _, provider := range []string{testenv.Provider(), "kernel"} {
		ln, err := listen(t, on(provider), "tcp", testenv.Addr())
		require.NoError(t, err)
		before := len(fabricnet.Connections())
		_, err = (&fabricnet.Dialer{Config: on(provider)}).Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		server := accept(t, ln)
		eventually(t, func() bool {
			runtime.GC()
			return len(fabricnet.Connections()) == before+1
		})
		_, err = server.Read(make([]byte, 1))
		require.ErrorIs(t, err, io.EOF)
	}
}

func TestPanicInADialsHookLeaksNoConnection(t *testing.T) {
	ln := testenv.Listen(t)
	before := len(fabricnet.Connections())
	ctx := httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{ConnectDone: func(_, _ string, _ error) { panic("hook") }})
	require.Panics(t, func() {
		_, _ = (&fabricnet.Dialer{Config: testenv.Config()}).DialContext(ctx, "tcp", ln.Addr().String())
	})
	server := accept(t, ln)
	eventually(t, func() bool {
		runtime.GC()
		return len(fabricnet.Connections()) == before+1
	})
	_, err := server.Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF)
}

func TestPlainClientsOfAFabricAreLoggedRarely(t *testing.T) {
	name := testenv.Provider()
	if !strings.HasPrefix(name, "tcp") {
		t.Skip("applies to the providers that TCP clients reach")
	}
	var log logBuffer
	cfg := testenv.Config()
	cfg.Logger = log.logger()
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: cfg})
	before := metricsOf(name).Refusals["protocol"]
	const clients = 5
	for range clients {
		c, err := net.Dial("tcp", ln.Addr().String())
		require.NoError(t, err)
		_, err = io.WriteString(c, "GET / HTTP/1.1\r\nHost: example.com\r\nAccept: */*\r\n\r\n")
		require.NoError(t, err)
		_, _ = io.Copy(io.Discard, c) // It may end in a reset.
		require.NoError(t, c.Close())
	}
	const hint = "list the provider kernel in place of"
	eventually(t, func() bool {
		return metricsOf(name).Refusals["protocol"] == before+clients && strings.Contains(log.String(), hint)
	})
	testenv.Dial(t, ln.Addr().String())
	assert.Equal(t, before+clients, metricsOf(name).Refusals["protocol"])
	assert.Equal(t, 1, strings.Count(log.String(), hint))
}
