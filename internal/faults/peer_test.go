//go:build linux

package faults

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/testenv"
)

// A peer is the far end of a test's connections, in another process.
type peer struct {
	process
	addr string // where it listens

	cmd    *exec.Cmd
	stdin  io.Writer
	stdout *bufio.Reader
}

// startPeer returns once the peer listens, or has made its connections.
func startPeer(t testing.TB, s script, options ...childOption) *peer {
	t.Helper()
	p := launchPeer(t, options...)
	p.perform(t, s)
	return p
}

// launchPeer starts a process that waits for its script.
func launchPeer(t testing.TB, options ...childOption) *peer {
	t.Helper()
	p := &peer{cmd: child(peerChild, options)}
	p.cmd.Stderr = os.Stderr
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	require.NoError(t, err)
	stdout, err := p.cmd.StdoutPipe()
	require.NoError(t, err)
	p.stdout = bufio.NewReader(stdout)
	require.NoError(t, p.cmd.Start())
	p.process = process(p.cmd.Process.Pid)
	t.Cleanup(func() {
		if p.cmd.ProcessState == nil {
			p.kill(t)
		}
	})
	return p
}

func (p *peer) perform(t testing.TB, s script) {
	t.Helper()
	line := p.tell(t, s)
	_, err := fmt.Sscanf(line, "ready %s", &p.addr)
	require.NoError(t, err, "the peer says: %s", line)
}

// tell gives the peer its script. It returns the answer, which is an error unless it starts with "ready".
func (p *peer) tell(t testing.TB, s script) string {
	t.Helper()
	p.hand(t, s)
	line := p.readLine(t)
	if strings.Contains(line, "no usable provider") {
		testenv.Missing(t, "%s", line)
	}
	return line
}

// hand is tell without the wait for an answer.
func (p *peer) hand(t testing.TB, s script) {
	t.Helper()
	if s.Providers == nil {
		s.Providers = testenv.Config().Providers
	}
	if s.Addr == "" {
		s.Addr = testenv.Addr()
	}
	require.NoError(t, json.NewEncoder(p.stdin).Encode(s))
}

// readLine returns the next line that the peer prints.
func (p *peer) readLine(t testing.TB) (line string) {
	t.Helper()
	err := await(t, background(func() (err error) {
		line, err = p.stdout.ReadString('\n')
		return err
	}), patience())
	require.NoError(t, err, "the peer has ended")
	return strings.TrimSpace(line)
}

// cue lets a peer go on that waits for that.
func (p *peer) cue(t testing.TB) {
	t.Helper()
	_, err := p.stdin.Write([]byte{0})
	require.NoError(t, err)
	require.Equal(t, "cued", p.readLine(t))
}

// introduced reads what a peer in the role introducing says first.
func introduced(t testing.TB, c net.Conn) (in introduction) {
	t.Helper()
	line, err := bufio.NewReader(c).ReadBytes('\n') // Nothing follows it unasked.
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(line, &in))
	return in
}

// wait returns how the peer ended.
func (p *peer) wait(t testing.TB) syscall.WaitStatus {
	t.Helper()
	_ = await(t, background(p.cmd.Wait), patience()) // The status says more.
	return p.cmd.ProcessState.Sys().(syscall.WaitStatus)
}

// kill ends the peer, and fails the test if it had died by itself.
func (p *peer) kill(t testing.TB) {
	t.Helper()
	p.signal(t, syscall.SIGKILL)
	if p.wait(t).Signal() != syscall.SIGKILL {
		t.Errorf("the peer had already ended: %v", p.cmd.ProcessState)
	}
}

// pause returns once all of the peer's threads have stopped.
func (p *peer) pause(t testing.TB) {
	t.Helper()
	p.signal(t, syscall.SIGSTOP)
	var err error = unix.EINTR
	for err == unix.EINTR { //nolint:errorlint // A bare errno.
		err = unix.Waitid(unix.P_PID, int(p.process), new(unix.Siginfo), unix.WSTOPPED, nil)
	}
	require.NoError(t, err)
}

func (p *peer) resume(t testing.TB) {
	t.Helper()
	p.signal(t, syscall.SIGCONT)
}

func (p *peer) signal(t testing.TB, sig syscall.Signal) {
	t.Helper()
	require.NoError(t, p.cmd.Process.Signal(sig))
}
