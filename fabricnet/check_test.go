//go:build unix

package main

import (
	"bytes"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/fabricnet/internal/check"
	"github.com/fabricnet/fabricnet/fabricnet/internal/cmdline"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

func TestCheckPassesOnOneHost(t *testing.T) {
	t.Parallel()
	needProvider(t)
	stdout, stderr := cli(t, "check", "--size", "1000000").exits(0)
	assert.Empty(t, stderr)
	assert.Equal(t, len(check.Steps), strings.Count(stdout, "\nok "))
	assert.Contains(t, stdout, "\nlibfabric ")
	assert.Contains(t, stdout, "\nPASS on "+testenv.Provider())
}

func TestCheckAgainstAServerSaysWhatItDidNotTest(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	server := cli(t, "check", "--providers", "kernel", "--listen", "127.0.0.1:0")
	stdout := cli(t, "check", server.listening(), "--size", "100", "--providers", "verbs,kernel").succeeds()
	assert.Contains(t, stdout, "\n  version ", "the server describes its host")
	assert.Contains(t, stdout, "\nPASS on kernel\nNot tested: verbs: ")
	require.NoError(t, server.Process.Signal(syscall.SIGTERM))
	server.succeeds()
}

func TestCheckFindsAFaultyPath(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	const after = 1000 // bytes of a reply, which lets the greeting through
	for name, fault := range map[string]struct {
		copy func(client, server net.Conn)
		want string
	}{
		"wrong byte": {func(client, server net.Conn) {
			b := make([]byte, 1)
			if _, err := io.ReadFull(server, b); err == nil {
				_, _ = io.Copy(client, io.MultiReader(bytes.NewReader([]byte{^b[0]}), server))
			}
		}, "damaged data"},
		"early EOF": {func(net.Conn, net.Conn) {}, "EOF after 1000 bytes"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ln := testenv.Listen(t)
			var running sync.WaitGroup
			t.Cleanup(running.Wait)
			upstream := listenKernel(t)
			running.Go(func() {
				_ = cmdline.Serve(t.Context(), upstream, func(c net.Conn) error {
					_ = check.Serve(t.Context(), c.(*fabricnet.Conn), "")
					return nil
				})
			})
			running.Go(func() {
				_ = cmdline.Serve(t.Context(), ln, func(client net.Conn) error {
					defer client.Close()
					server, err := net.Dial("tcp", upstream.Addr().String())
					if err != nil {
						return err
					}
					defer server.Close()
					running.Go(func() {
						_, _ = io.Copy(server, client)
						_ = server.(duplex).CloseWrite()
					})
					_, _ = io.CopyN(client, server, after)
					fault.copy(client, server)
					return nil
				})
			})
			stdout, _ := cli(t, "check", "--size", "4000", ln.Addr().String()).exits(1)
			assert.Contains(t, stdout, "FAIL  Close delivers all to a slow reader: "+fault.want)
			assert.Contains(t, stdout, "FAIL  a reset is not taken for EOF")
			assert.Regexp(t, `\nFAIL: \d of \d steps failed on `+testenv.Provider(), stdout)
		})
	}
}

func listenKernel(t *testing.T) net.Listener {
	t.Helper()
	lc := fabricnet.ListenConfig{Config: fabricnet.Config{Providers: []string{"kernel"}}}
	ln, err := lc.Listen(t.Context(), "tcp", "127.0.0.1:0")
	require.NoError(t, err)
	return ln
}

func TestCheckGivesUpOnASilentServer(t *testing.T) {
	t.Parallel()
	skipIfShort(t)
	stdout, _ := cli(t, "check", "--timeout", "200ms", testenv.Listen(t).Addr().String()).exits(1)
	assert.Contains(t, stdout, "FAIL: not finished after 200ms")
	assert.Contains(t, stdout, "fabricnet check --listen")
}

func TestCheckFindsTheRDMADeviceByItself(t *testing.T) {
	if os.Getenv("RDMA_DRIVER") == "" {
		t.Skip("needs the RDMA devices of scripts/rdma-vm; make test-rdma runs this")
	}
	check := func(args ...string) *process {
		return cli(t, append([]string{"check", "--size", "1000"}, args...)...).env("RDMA_ADDR=", "FABRICNET_PROVIDERS=")
	}
	assert.Contains(t, check().succeeds(), "\nPASS on verbs (rdma0)")
	assert.Contains(t, check("--device", "RDMA1").succeeds(), "\nPASS on verbs (rdma1)")
	assert.Contains(t, check("--providers", "shm,verbs,kernel").succeeds(), "\nPASS on shm\nPASS on verbs (rdma0)\n")
	assert.Contains(t, check("--providers", "kernel").succeeds(), "\nPASS on kernel\nNot tested: this host's RDMA device")
	stdout, _ := check("--device", "rdma7").exits(1)
	assert.Regexp(t, `FAIL: .*no usable provider.*verbs: it has no usable device "rdma7": choose from rdma0, rdma1`, stdout)
}
