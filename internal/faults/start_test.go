//go:build linux

package faults

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

// These tests are about a process's first dials, which load libfabric.

// needOneRun skips a test that has nothing to do with sharing in the runs that turn it off.
func needOneRun(t *testing.T) {
	t.Helper()
	needFabric(t)
	if testenv.Exclusive() {
		t.Skip("it is the same with shared endpoints")
	}
}

// leaveDescriptors lets the process open only n more, until restore is called.
func (p process) leaveDescriptors(t *testing.T, n int) (restore func()) {
	t.Helper()
	var plenty unix.Rlimit
	require.NoError(t, unix.Prlimit(int(p), unix.RLIMIT_NOFILE, nil, &plenty))
	scarce := unix.Rlimit{Max: plenty.Max}
	for ; ; scarce.Cur++ { // The limit is on their numbers, among which there may be gaps.
		if _, err := os.Lstat(fmt.Sprintf("/proc/%d/fd/%d", p, scarce.Cur)); err == nil {
			continue
		}
		if n == 0 {
			break
		}
		n--
	}
	require.NoError(t, unix.Prlimit(int(p), unix.RLIMIT_NOFILE, &scarce, nil))
	return func() { require.NoError(t, unix.Prlimit(int(p), unix.RLIMIT_NOFILE, &plenty, nil)) }
}

func TestWantOfDescriptorsAtTheFirstDialIsNotRemembered(t *testing.T) {
	needLibfabric(t)
	needOneRun(t)
	t.Parallel()
	if !isolate(t, withEnv("FABRICNET_PROVIDERS="+testenv.Provider()+",kernel")) {
		return
	}
	addr := startPeer(t, script{}).addr
	for _, free := range []int{0, 1, 2} {
		restore := self.leaveDescriptors(t, free)
		_, dialErr := tryDial(testenv.Config(), addr)
		// It must not settle for kernel for the rest of its life.
		_, listenErr := (&fabricnet.ListenConfig{}).Listen(t.Context(), "tcp", testenv.Addr())
		restore()
		for _, err := range []error{dialErr, listenErr} {
			require.ErrorIs(t, err, syscall.EMFILE)
			require.ErrorContains(t, err, "ulimit -n", "with %d free", free)
			require.NotContains(t, err.Error(), "install")
		}
	}
	require.NoError(t, visit(addr, kib))
}

func TestAcceptOnKernelReportsAShortageOnlyWhileItLasts(t *testing.T) {
	testenv.Once(t)
	needOneRun(t)
	t.Parallel()
	if !isolate(t) {
		return
	}
	ln := testenv.ListenWith(t, fabricnet.ListenConfig{Config: providers("kernel")})
	restore := self.leaveDescriptors(t, 0)
	spare := os.Stdin // Its descriptor serves the client.
	require.NoError(t, spare.Close())
	client, err := net.Dial("tcp", ln.Addr().String())
	require.NoError(t, err)
	defer client.Close()
	for range 3 {
		_, err = ln.Accept()
		require.ErrorIs(t, err, syscall.EMFILE)
	}
	time.Sleep(50 * time.Millisecond) // That is time for the listener to run ahead.
	restore()
	server, err := ln.Accept()
	require.NoError(t, err)
	defer server.Close()
	assert.Equal(t, client.LocalAddr().String(), server.RemoteAddr().String())
}
