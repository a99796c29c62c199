//go:build linux

package faults

import (
	"bytes"
	"errors"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet"
	"github.com/fabricnet/fabricnet/internal/testenv"
)

const spareHost = "203.0.113.1"

// addDevice adds an RDMA device and its link, both with the given name, to the
// guest. The kernel cannot finish removing a software device while a process
// has it open, which libfabric does for good, so only children may see it.
func addDevice(t *testing.T, name string) {
	t.Helper()
	run(t, "ip link add name %[1]s up type veth peer name %[1]s-peer", name)
	t.Cleanup(func() { run(t, "ip link delete %s", name) })
	run(t, "ip link set %s-peer up", name)
	run(t, "rdma link add %[1]s type %[2]s netdev %[1]s", name, os.Getenv("RDMA_DRIVER"))
}

func requireServesAgain(t *testing.T, ln *fabricnet.Listener) {
	t.Helper()
	var client *fabricnet.Conn
	eventually(t, stretch(3*time.Second), func() (err error) {
		client, err = tryDial(exclusive(true), portAt(spareHost, ln)) // An endpoint that is there already serves in any case.
		return err
	})
	go echo(accept(t, ln))
	require.NoError(t, errors.Join(exchange(client, kib), client.Close()))
	require.Equal(t, fabricnet.ListenerInfo{Providers: []string{"verbs"}}, ln.Info())
}

// requireNotDeaf checks that ln either serves its address or says that it cannot.
func requireNotDeaf(t *testing.T, ln *fabricnet.Listener) {
	t.Helper()
	eventually(t, stretch(3*time.Second), func() error {
		if info := ln.Info(); len(info.Providers) == 0 && len(info.Skipped) == 1 {
			t.Log("the listener reports:", info.Skipped[0].Reason)
			return nil
		}
		c, err := tryDial(exclusive(true), ln.Addr().String())
		if err != nil {
			return err
		}
		go echo(accept(t, ln))
		return errors.Join(exchange(c, kib), c.Close())
	})
	if len(ln.Info().Providers) > 0 {
		return
	}
	require.NoError(t, ln.SetDeadline(time.Now().Add(stretch(3*time.Second))))
	_, err := ln.Accept()
	var netErr net.Error
	require.ErrorAs(t, err, &netErr)
	require.False(t, netErr.Timeout(), "Accept reported nothing")
	require.True(t, netErr.Temporary(), "http.Server would stop at: %v", err) //nolint:staticcheck // That is what it asks.
}

func TestListenerIsNeverSilentlyDeaf(t *testing.T) {
	needVerbsBesideTCP(t)
	if !isChild(t) {
		addDevice(t, "spare")
		run(t, "ip address add %s/32 dev spare", spareHost)
	}
	if !isolate(t) {
		return
	}
	bound := listenAt(t, testenv.Config(), net.JoinHostPort(spareHost, "0"))
	wildcard := listenAt(t, testenv.Config(), ":0")
	requireServes(t, bound, "verbs", spareHost)

	t.Log("the address goes and returns")
	run(t, "ip address delete %s/32 dev spare", spareHost)
	run(t, "ip address add %s/32 dev spare", spareHost)
	requireServesAgain(t, bound)
	requireServesAgain(t, wildcard)

	t.Log("the device goes")
	// The next domain that the process opens has librdmacm write a half-removed device off, for the
	// dialer too. So an endpoint for each P keeps every shard open, which one shared endpoint would not.
	var open []*fabricnet.Conn
	for i := range 1 + runtime.GOMAXPROCS(0) {
		open = append(open, dialWith(t, exclusive(i > 0), bound.Addr().String()))
		go echo(accept(t, bound))
	}
	devices := len(deviceFiles(t))
	require.NoError(t, exec.Command("rdma", "link", "delete", "spare").Start()) // It ends after this process.
	eventually(t, patience(), func() error {
		return atMost("device files", len(deviceFiles(t)), devices-1)
	})
	require.NoError(t, exchangeOnAll(open, 100*kib))
	requireNotDeaf(t, bound)
	requireServes(t, wildcard, "verbs", testenv.Host())

	t.Log("the address moves to a device that works")
	run(t, "ip address delete %s/32 dev spare", spareHost)
	run(t, "ip address add %s/32 dev veth0", spareHost)
	defer run(t, "ip address delete %s/32 dev veth0", spareHost)
	requireNotDeaf(t, bound)
}

// isolateBeforeAdapter is isolate, for a process that starts while an adapter is down.
func isolateBeforeAdapter(t *testing.T, name string) bool {
	t.Helper()
	needVerbsBesideTCP(t)
	if !isChild(t) {
		addDevice(t, name)
		run(t, "ip link set %s down", name)
	}
	return isolate(t)
}

func bringUp(t *testing.T, name, host string) {
	t.Helper()
	run(t, "ip link set %s up", name)
	run(t, "ip address add %s/32 dev %s", host, name)
}

// libfabric lists adapters as it loads, and drops a request that comes on any other.
func TestClientOfAnUnlistedAdapterLeavesTheListenerServing(t *testing.T) {
	const lateHost = "203.0.113.2"
	if !isolateBeforeAdapter(t, "late") {
		return
	}
	var log bytes.Buffer
	cfg := exclusive(true)
	cfg.Logger = slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelError}))
	ln := listenAt(t, cfg, ":0")
	serve(t, ln, echo)
	bringUp(t, "late", lateHost)

	// dialLate returns what a new process, which does list that adapter, says of its dial.
	dialLate := func() string {
		p := launchPeer(t)
		p.hand(t, script{Dials: 1, Addr: portAt(lateHost, ln)})
		return p.readLine(t)
	}
	require.Contains(t, dialLate(), "connection refused")
	for range 3 {
		require.NoError(t, visit(portAt(testenv.Host(), ln), kib))
	}
	if verbs := testenv.Fabric(t); verbs.Library().Version().Before(verbs.Spec.RescanFrom) {
		require.Contains(t, dialLate(), "connection refused")
	} else {
		require.Contains(t, dialLate(), "ready")
	}
	require.NoError(t, ln.Close())
	require.Empty(t, log.String())
}

func deviceFiles(t *testing.T) []os.DirEntry {
	files, err := os.ReadDir("/dev/infiniband")
	require.NoError(t, err)
	return files
}
