package fabricnet_test

import (
	"bytes"
	"encoding/json"
	"expvar"
	"fmt"
	"log/slog"
	"os"
	"runtime/trace"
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
	assert.Greater(t, now.Calls, before.Calls)
	assert.Greater(t, now.Spins+now.Sleeps, before.Spins+before.Sleeps)
	assert.GreaterOrEqual(t, now.Connections, int64(2))
	assert.Positive(t, now.BuffersInUse)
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
