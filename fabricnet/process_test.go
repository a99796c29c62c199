//go:build unix

package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	"io"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

const (
	// asCommand makes the test binary act as the command, so that the tests
	// need no compiler where they run.
	asCommand = "FABRICNET_TEST_AS_COMMAND"
	// patience only turns a hang into a failure.
	patience = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
		return
	}
	goleak.VerifyTestMain(m)
}

// A process is a child that ends with its test at the latest.
type process struct {
	*exec.Cmd
	t      *testing.T
	stdout bytes.Buffer
	stderr strings.Builder // as far as it has been read
	lines  *bufio.Reader   // the rest of it
}

// program prepares to run a tool that the test cannot do without.
func program(t *testing.T, name string, args ...string) *process {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		testenv.Missing(t, "%v", err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &process{Cmd: exec.CommandContext(ctx, name, args...), t: t}
	p.Stdout, p.WaitDelay = &p.stdout, time.Second
	return p
}

// cli prepares to run the command on the provider under test.
func cli(t *testing.T, args ...string) *process {
	t.Helper()
	path, err := os.Executable()
	require.NoError(t, err)
	p := program(t, path, args...)
	p.Env = append(os.Environ(), asCommand+"=1", provider.ListEnv+"="+testenv.Provider(), "GORACE=atexit_sleep_ms=0")
	return p
}

// needProvider skips or fails a test that cannot run on this host.
func needProvider(t *testing.T) {
	t.Helper()
	require.NoError(t, testenv.Listen(t).Close())
}

func (p *process) env(settings ...string) *process {
	p.Env = append(p.Env, settings...)
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	stderr, err := p.StderrPipe()
	require.NoError(p.t, err)
	p.lines = bufio.NewReader(io.TeeReader(stderr, &p.stderr))
	require.NoError(p.t, p.Start())
	p.t.Cleanup(func() {
		if p.ProcessState == nil {
			_ = p.Process.Kill()
			p.wait()
		}
		require.NotContains(p.t, p.stderr.String(), "DATA RACE")
		if p.t.Failed() {
			p.t.Logf("%v: %v\n%s", p.Args[1:], p.ProcessState, &p.stderr)
		}
	})
	return p
}

// await reads standard error up to a line that matches, and returns the submatches.
func (p *process) await(pattern string) []string {
	p.t.Helper()
	return awaitLine(p.t, p.lines, pattern)
}

func awaitLine(t *testing.T, lines *bufio.Reader, pattern string) []string {
	t.Helper()
	for re := regexp.MustCompile(pattern); ; {
		line, err := lines.ReadString('\n')
		require.NoError(t, err, "waiting for %q", pattern)
		if match := re.FindStringSubmatch(line); match != nil {
			return match
		}
	}
}

// listening starts a server, and returns its address.
func (p *process) listening() string {
	p.t.Helper()
	return p.start().await(`listening on (\S+)`)[1]
}

func (p *process) wait() (code int) {
	_, _ = io.Copy(io.Discard, p.lines)
	_ = p.Wait()
	return p.ProcessState.ExitCode()
}

// exits runs the process to its end, expects code, and returns its output.
func (p *process) exits(code int) (stdout, stderr string) {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	got := p.wait()
	require.Equal(p.t, code, got, "exit status; the output ends:\n%s", p.stdout.Bytes()[max(0, p.stdout.Len()-4096):])
	return p.stdout.String(), p.stderr.String()
}

func (p *process) succeeds() (stdout string) {
	p.t.Helper()
	stdout, _ = p.exits(0)
	return stdout
}

func (p *process) fails(code int) (stderr string) {
	p.t.Helper()
	_, stderr = p.exits(code)
	return stderr
}

// bounded closes c with the test, and keeps its calls from hanging.
func bounded(t *testing.T, c net.Conn) duplex {
	t.Helper()
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	return c.(duplex)
}

func listenTCP(t *testing.T) *net.TCPListener {
	t.Helper()
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	t.Cleanup(func() { _ = ln.Close() })
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience)))
	return ln
}

func dialTCP(t *testing.T, address string) duplex {
	t.Helper()
	c, err := net.Dial("tcp", address)
	require.NoError(t, err)
	return bounded(t, c)
}

func accept(t *testing.T, ln net.Listener) duplex {
	t.Helper()
	require.NoError(t, ln.(interface{ SetDeadline(time.Time) error }).SetDeadline(time.Now().Add(patience)))
	c, err := ln.Accept()
	require.NoError(t, err)
	return bounded(t, c)
}

// send writes text to from, and expects it at to.
func send(t *testing.T, from io.Writer, to io.Reader, text string) {
	t.Helper()
	_, err := io.WriteString(from, text)
	require.NoError(t, err)
	got := make([]byte, len(text))
	_, err = io.ReadFull(to, got)
	require.NoError(t, err)
	require.Equal(t, text, string(got))
}

// bulk returns more random bytes than a connection's first window holds.
func bulk() []byte {
	data := make([]byte, 8<<20)
	if testing.Short() {
		data = data[:1<<20]
	}
	_, _ = rand.Read(data)
	return data
}

func skipIfShort(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("not worth its time on an emulated machine")
	}
}
