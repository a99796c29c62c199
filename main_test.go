package fabricnet_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience turns a hang into a failure. It allows for an emulated machine.
const patience = 2 * time.Minute

// rerun runs the calling top-level test in a new process, under a wrapper
// command. It reports true in that process, where the test should go on.
func rerun(t *testing.T, wrapper ...string) bool {
	t.Helper()
	const env = "FABRICNET_TEST_RERUN"
	if os.Getenv(env) == t.Name() {
		return true
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	args := append(wrapper[1:], os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd := exec.CommandContext(ctx, wrapper[0], args...)
	cmd.Env = append(os.Environ(), env+"="+t.Name())
	out, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", out)
	if bytes.Contains(out, []byte("--- SKIP: "+t.Name()+" ")) {
		t.Skipf("%s", out)
	}
	require.Contains(t, string(out), "--- PASS: "+t.Name()+" ")
	return false
}

// isolated is rerun for a test that must be out of reach of other hosts.
func isolated(t *testing.T) bool {
	t.Helper()
	if os.Getenv("RDMA_DRIVER") != "" { // The guest of scripts/rdma-vm has no network card.
		return true
	}
	if testenv.OnVerbs() {
		t.Skip("a new network namespace has no RDMA device; make test-rdma runs this")
	}
	wrapper := []string{"unshare", "--map-root-user", "--net",
		"sh", "-c", `PATH=$PATH:/usr/sbin:/sbin; ip link set lo up && exec "$@"`, "sh"}
	if out, err := exec.Command(wrapper[0], append(wrapper[1:], "true")...).CombinedOutput(); err != nil {
		testenv.Missing(t, "cannot make a network namespace: %v: %s", err, out)
	}
	return rerun(t, wrapper...)
}

func on(providers ...string) fabricnet.Config { return fabricnet.Config{Providers: providers} }

// listen opens a listener that lasts until the test ends.
func listen(t *testing.T, cfg fabricnet.Config, network, address string) (net.Listener, error) {
	ln, err := (&fabricnet.ListenConfig{Config: cfg}).Listen(t.Context(), network, address)
	if err == nil {
		t.Cleanup(func() { ln.Close() })
	}
	return ln, err
}

// dial opens a connection that lasts until the test ends.
func dial(t *testing.T, cfg fabricnet.Config, network, address string) (net.Conn, error) {
	c, err := (&fabricnet.Dialer{Config: cfg, Timeout: patience}).DialContext(t.Context(), network, address)
	if err == nil {
		t.Cleanup(func() { c.Close() })
	}
	return c, err
}

// accept takes a connection, on any provider, that lasts until the test ends.
func accept(t *testing.T, ln net.Listener) net.Conn {
	t.Helper()
	c, err := ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// listenTCP opens a listener of package net's.
func listenTCP(t *testing.T) net.Listener {
	t.Helper()
	ln, err := net.Listen("tcp", testenv.Addr())
	require.NoError(t, err)
	t.Cleanup(func() { ln.Close() })
	return ln
}

// needProvider skips the test, or fails it in CI, if the provider under test is missing.
func needProvider(t *testing.T) {
	t.Helper()
	testenv.Listen(t).Close()
}

func infoOf(t *testing.T, c net.Conn) fabricnet.Info {
	t.Helper()
	info, ok := fabricnet.InfoOf(c)
	assert.True(t, ok, "InfoOf(%T)", c)
	return info
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// transfer checks that size bytes get from one end to the other.
func transfer(t *testing.T, from io.Writer, to io.Reader, size int) {
	t.Helper()
	sent, got := randomBytes(size), make([]byte, size)
	written := make(chan error, 1)
	go func() {
		_, err := from.Write(sent)
		written <- err
	}()
	_, err := io.ReadFull(to, got)
	require.NoError(t, err)
	require.NoError(t, <-written)
	require.True(t, bytes.Equal(sent, got), "the bytes differ")
}

// exchange checks that both directions work.
func exchange(t *testing.T, a, b io.ReadWriter) {
	t.Helper()
	transfer(t, a, b, 1000)
	transfer(t, b, a, 1000)
}

// A logBuffer collects a logger's lines.
type logBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *logBuffer) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(b, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (b *logBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *logBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}
