//go:build linux && cgo && !nofabric

package ofi

import (
	"crypto/rand"
	"net/netip"
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

var shmSpec = Spec{Provider: "shm", RDM: true, Depth: 256, QueueSize: 1024, NoWait: true, SparseFile: true}

// openShm returns an enabled endpoint and its name.
func openShm(t *testing.T, s Spec) (Endpoint, []byte) {
	t.Helper()
	lib, err := Load()
	require.NoError(t, err)
	path, err := lib.Resolve(s, netip.AddrPort{}, netip.AddrPort{})
	require.NoError(t, err)
	defer path.Free()
	path.SetName("fi_ns://fabricnet-test-" + rand.Text())
	d, err := path.OpenDomain(2 * s.Depth)
	require.NoError(t, err)
	t.Cleanup(d.Close)
	e, err := d.Open(path)
	require.NoError(t, err)
	t.Cleanup(e.Close)
	require.NoError(t, e.Enable())
	name, err := e.Name()
	require.NoError(t, err)
	return e, name
}

func allocatedBytes(t *testing.T, name []byte) int64 {
	t.Helper()
	info, err := os.Stat(shmFileOf(name))
	require.NoError(t, err)
	return info.Sys().(*syscall.Stat_t).Blocks * 512
}

func TestPeersSparseFileIsAllocatedBeforeASend(t *testing.T) {
	careless := shmSpec
	careless.SparseFile = false
	_, peer := openShm(t, careless)
	before := allocatedBytes(t, peer)
	e, _ := openShm(t, shmSpec)
	require.NoError(t, e.Connect(peer))
	require.Greater(t, allocatedBytes(t, peer), before+4<<20)
}
