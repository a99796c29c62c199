package provider

import (
	"errors"
	"io/fs"
	"net/netip"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"

	"github.com/fabricnet/fabricnet/internal/ofi"
)

func TestProviderFilterIsReadAsLibfabricReadsIt(t *testing.T) {
	assert.False(t, hides("", "verbs"))
	assert.False(t, hides("TCP,verbs", "tcp"))
	assert.False(t, hides("tcp", "tcp;ofi_rxm"))
	assert.False(t, hides("^shm", "verbs"))
	assert.True(t, hides("tcp", "verbs"))
	assert.True(t, hides("^shm,verbs", "verbs"))
}

// A mixedHost has Soft-iWARP at 10.0.0.1, and an adapter at 10.0.1.1.
type mixedHost struct {
	System
	ofi.Library
}

func (mixedHost) Sysfs() fs.FS {
	return fstest.MapFS{
		"class/infiniband/siw0/node_desc":   {Data: []byte("Software iWARP stack\n")},
		"class/infiniband/mlx5_0/node_desc": {Data: []byte("host HCA-1\n")},
	}
}

func (mixedHost) Resolve(_ ofi.Spec, local, _ netip.AddrPort) (ofi.Path, error) {
	switch local.Addr().String() {
	case "10.0.0.1":
		return devicePath{device: "siw0"}, nil
	case "10.0.1.1":
		return devicePath{device: "mlx5_0"}, nil
	}
	return nil, errors.New("no device has that address")
}

type devicePath struct {
	ofi.Path
	device string
}

func (p devicePath) Device() string { return p.device }
func (devicePath) Free()            {}

// A listener that Soft-iWARP serves asks for no proof that its clients pass the firewall, so one on an adapter must not count as such.
func TestSoftIWARPCountsOnlyAtItsOwnAddresses(t *testing.T) {
	p, _ := NewSet(mixedHost{}, func() bool { return false }).Lookup("verbs", "")
	var lib ofi.Library = mixedHost{}
	p.presence.lib.Store(&lib)
	p.presence.softIWARP.Store(true)

	for ip, want := range map[string]bool{"10.0.0.1": true, "0.0.0.0": true, "10.0.1.1": false, "10.0.2.1": false} {
		assert.Equal(t, want, p.OnSoftIWARPAt(netip.MustParseAddr(ip)), ip)
	}
}
