//go:build linux

package faults

import (
	"bufio"
	"encoding/json"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
)

// These tests are about shm between processes that share a host and little
// else: those of two users, or of two network namespaces.

const socketDirEnv = "FABRICNET_SOCKET_DIR"

// A callReport is what a peer in the role calling has seen.
type callReport struct {
	Provider      string
	Local, Remote string
	Server        introduction
	Err           string
}

// callOn talks to a server in the role introducing.
func callOn(c net.Conn) callReport {
	info, _ := fabricnet.InfoOf(c)
	r := callReport{Provider: info.Provider, Local: c.LocalAddr().String(), Remote: c.RemoteAddr().String()}
	line, err := bufio.NewReader(c).ReadBytes('\n') // Nothing follows it unasked.
	if err == nil {
		err = json.Unmarshal(line, &r.Server)
	}
	if err == nil {
		const size = 4 * mib // It makes both rings grow, which takes descriptors across.
		written := background(func() error { return new(flow).write(c, size) })
		if err = new(flow).read(c, size); err == nil {
			err = <-written
		}
	}
	if err != nil {
		r.Err = err.Error()
	}
	return r
}

// call has a peer that waits for its script dial a server in the role introducing.
func (p *peer) call(t *testing.T, cfg fabricnet.Config, addr string) (r callReport) {
	t.Helper()
	if line := p.tell(t, script{Config: cfg, Role: calling, Addr: addr, Dials: 1}); line != "ready "+addr {
		return callReport{Err: line}
	}
	require.NoError(t, json.Unmarshal([]byte(p.readLine(t)), &r))
	return r
}

func requireCalledOn(t *testing.T, provider string, r callReport) {
	t.Helper()
	require.Empty(t, r.Err)
	require.Equal(t, provider, r.Provider)
}

func asUser(id uint32) childOption {
	return func(cmd *exec.Cmd) { cmd.SysProcAttr.Credential = &syscall.Credential{Uid: id, Gid: id} }
}

// These users need no account.
const (
	rootUser   = 0
	serverUser = 65534
	clientUser = 65533
)

func TestShmBesideKernelServesOtherUsers(t *testing.T) {
	needShm(t)
	needRoot(t)
	t.Parallel()
	for _, c := range []struct {
		name    string
		user    uint32
		becomes int
	}{
		{"root", rootUser, 0},
		{"unprivileged", serverUser, 0},
		{"drops root after Listen", rootUser, serverUser},
	} {
		t.Run(c.name, func(t *testing.T) {
			server := startPeer(t, script{Config: shmThenKernel, Role: introducing, Becomes: c.becomes}, asUser(c.user))
			for _, user := range []uint32{rootUser, serverUser, clientUser} {
				t.Logf("the client is user %d", user)
				requireCalledOn(t, "shm", launchPeer(t, asUser(user)).call(t, shmThenKernel, server.addr))
			}
		})
	}
}

func TestShmAloneKeepsToOneUser(t *testing.T) {
	needShm(t)
	needRoot(t)
	t.Parallel()
	alone := providers("shm")
	for name, c := range map[string]struct{ server, client fabricnet.Config }{
		"at both ends":    {alone, alone},
		"at the listener": {alone, shmThenKernel},
		"at the dialer":   {shmThenKernel, alone},
	} {
		t.Run(name, func(t *testing.T) {
			server := startPeer(t, script{Config: c.server, Role: introducing}, asUser(serverUser))
			for _, user := range []uint32{rootUser, clientUser} {
				require.NotEmpty(t, launchPeer(t, asUser(user)).call(t, c.client, server.addr).Err, "user %d was served", user)
			}
			r := launchPeer(t, asUser(serverUser)).call(t, c.client, server.addr)
			requireCalledOn(t, "shm", r)
			assert.EqualValues(t, 1, r.Server.Serial, "connections that Accept returned")
		})
	}
}

// withSocketDir is privateNetwork for a test whose processes all name one new directory.
func withSocketDir(t *testing.T) bool {
	t.Helper()
	needShm(t)
	if isChild(t) {
		return privateNetwork(t)
	}
	dir, err := os.MkdirTemp("", "sockets") // The path of t.TempDir is too long for a socket.
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	return privateNetwork(t, withEnv(socketDirEnv+"="+dir))
}

func socketFiles(t *testing.T) (names []string) {
	t.Helper()
	require.NoError(t, filepath.WalkDir(os.Getenv(socketDirEnv), func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path)
		}
		return err
	}))
	return names
}

// launchBeside starts a process in the network namespace of pod.
func launchBeside(t *testing.T, pod *peer, options ...childOption) (p *peer) {
	t.Helper()
	inNetworkOf(t, pod, func() { p = launchPeer(t, options...) })
	return p
}

// podAddr is where a far peer finds the test's own namespace.
var podAddr = net.JoinHostPort(nearHost, "7000")

func TestShmCrossesNamespacesThroughADirectory(t *testing.T) {
	t.Parallel()
	for name, addr := range map[string]string{"own address": podAddr, "IPv4 wildcard": "0.0.0.0:7000", "wildcard": ":7000"} {
		t.Run(name, func(t *testing.T) {
			if !withSocketDir(t) {
				return
			}
			pod := launchFarPeer(t)
			server := startPeer(t, script{Config: shmThenKernel, Role: introducing, Addr: addr})
			r := launchBeside(t, pod.peer).call(t, shmThenKernel, podAddr)
			requireCalledOn(t, "shm", r)
			assert.Equal(t, server.process, r.Server.Process)
			assert.Equal(t, podAddr, r.Remote)
			assert.Equal(t, podAddr, r.Server.Local)
			assert.Equal(t, r.Local, r.Server.Remote)
			host, _, err := net.SplitHostPort(r.Local)
			require.NoError(t, err)
			assert.Equal(t, farHost, host)
		})
	}
}

func TestNamespacesThatShareADirectoryKeepTheirOwnPorts(t *testing.T) {
	if !withSocketDir(t) {
		return
	}
	s := script{Config: shmThenKernel, Role: introducing, Addr: ":7000"}
	far := launchFarPeer(t)
	far.ip(t, "link set lo up")
	near := startPeer(t, s)
	far.perform(t, s)
	for host, want := range map[string]process{nearHost: near.process, farHost: far.process, "127.0.0.1": far.process} {
		r := launchBeside(t, far.peer).call(t, shmThenKernel, net.JoinHostPort(host, "7000"))
		require.Empty(t, r.Err)
		assert.Equal(t, want, r.Server.Process, "at %s", host)
	}
}

func TestFirewallHoldsAcrossADirectory(t *testing.T) {
	if !withSocketDir(t) {
		return
	}
	pod := launchFarPeer(t)
	open := startPeer(t, script{Config: shmThenKernel, Role: introducing, Addr: podAddr})
	ln := listenAt(t, shmThenKernel, net.JoinHostPort(nearHost, "0"))
	addRule(t, ln, filterChain, "reject with tcp reset")

	requireCalledOn(t, "shm", launchBeside(t, pod.peer).call(t, shmThenKernel, open.addr))
	// A dial that got in would wait for an introduction, so it only says how it went.
	client := launchBeside(t, pod.peer)
	assert.Contains(t, client.tell(t, script{Config: shmThenKernel, Addr: ln.Addr().String(), Dials: 1}), "connection refused")
	requireNoAccept(t, ln)
}

func TestSocketFileOfAKilledListenerIsReplacedAndRemovedAtClose(t *testing.T) {
	if !withSocketDir(t) {
		return
	}
	pod := launchFarPeer(t)
	startPeer(t, script{Config: shmThenKernel, Addr: podAddr}).kill(t)
	require.NotEmpty(t, socketFiles(t), "the killed listener has left no file")

	ln := listenAt(t, shmThenKernel, podAddr)
	serve(t, ln, script{Role: introducing}.play)
	requireCalledOn(t, "shm", launchBeside(t, pod.peer).call(t, shmThenKernel, podAddr))
	require.NoError(t, ln.Close())
	assert.Empty(t, socketFiles(t))
}

func TestDialAcrossNamespacesTakesKernelWithoutADirectory(t *testing.T) {
	if !withSocketDir(t) {
		return
	}
	pod, unset := launchFarPeer(t), withEnv(socketDirEnv+"=")
	s := script{Config: shmThenKernel, Role: introducing, Addr: net.JoinHostPort(nearHost, "0")}
	with, without := startPeer(t, s), startPeer(t, s, unset)
	requireCalledOn(t, "kernel", launchBeside(t, pod.peer, unset).call(t, shmThenKernel, without.addr))
	requireCalledOn(t, "kernel", launchBeside(t, pod.peer, unset).call(t, shmThenKernel, with.addr))
	requireCalledOn(t, "kernel", launchBeside(t, pod.peer).call(t, shmThenKernel, without.addr))
}
