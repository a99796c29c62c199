package fabricnet_test

import (
	"errors"
	"io"
	"net"
	"runtime"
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

func metricsOf(provider string) fabricnet.ProviderMetrics {
	return fabricnet.ReadMetrics().Providers[provider]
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
		_, err := dial(t, cfg, "tcp", ln.Addr().String())
		require.Error(t, err)
		for _, sentinel := range []error{fabricnet.ErrUnavailable, fabricnet.ErrBacklogFull, fabricnet.ErrMemoryLimit} {
			assert.Equal(t, sentinel == want, errors.Is(err, sentinel), "%v is %v", err, sentinel) //nolint:errorlint // They are the sentinels.
		}
		assert.Equal(t, before.DialFailures[cause]+1, metricsOf(name).DialFailures[cause], cause)
		if cause == "backlog" || cause == "limit" {
			eventually(t, func() bool { return metricsOf(name).Refusals[cause] == before.Refusals[cause]+1 })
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
	before := metricsOf("shm").Fallbacks["refused"]
	_, err = dial(t, on("shm", "kernel"), "tcp", ln.Addr().String())
	require.NoError(t, err)
	assert.Equal(t, before+1, metricsOf("shm").Fallbacks["refused"])

	require.NoError(t, ln.Close())
	_, err = dial(t, on("verbs", "kernel"), "tcp", ln.Addr().String())
	require.ErrorIs(t, err, syscall.ECONNREFUSED)
	require.NotErrorIs(t, err, fabricnet.ErrUnavailable)
}

func TestBlockedTimeRisesDuringAStall(t *testing.T) {
	client, server := fabricPair(t)
	before := fabricnet.ReadMetrics().Blocked
	written := run(func() error {
		_, err := client.Write(make([]byte, 1<<20))
		return err
	})
	const long = 100 * time.Millisecond
	eventually(t, func() bool { return client.Stats().Blocked > long && fabricnet.ReadMetrics().Blocked > before+long })
	during := fabricnet.ReadMetrics().Blocked
	_, err := io.CopyN(io.Discard, server, 1<<20)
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
