//go:build linux

package faults

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/host"
)

// These tests are about what a dial on shm costs on a large host.

func TestHostsAddressesAreToldFromOthersWithoutAList(t *testing.T) {
	needShm(t)
	if !isolate(t, ownNetwork) { // Allocations cannot be counted in a parallel test.
		return
	}
	const unrelated = 1000
	commands := []string{
		"link set lo up", "link add name near up type veth peer name far", "link set far up",
		"address add 192.0.2.1/24 dev near", "address add 192.0.2.7/24 dev near",
		"address add 2001:db8::1/64 dev near nodad", "address add fe80::1/64 dev near nodad",
	}
	for i := range unrelated {
		commands = append(commands, fmt.Sprintf("address add 198.18.%d.%d/32 dev far", i/250, i%250))
	}
	batch := filepath.Join(t.TempDir(), "batch")
	require.NoError(t, os.WriteFile(batch, []byte(strings.Join(commands, "\n")+"\n"), 0o600))
	run(t, "ip -batch %s", batch)

	common := map[string]bool{
		"192.0.2.1": true, "198.18.1.1": true, "2001:db8::1": true, "fe80::1%near": true,
		"192.0.2.2": false, "203.0.113.1": false, "2001:db8::2": false, "2001:db8:1::1": false, "fe80::2%near": false,
	}
	rare := map[string]bool{
		"192.0.2.7": true, "fe80::1": true,
		"192.0.2.255": false, "255.255.255.255": false, "224.0.0.1": false, "ff02::1%near": false,
	}
	for addr := range common {
		ip := netip.MustParseAddr(addr)
		// A list allocates for each address in it.
		assert.Less(t, testing.AllocsPerRun(3, func() { host.Default().Providers.IsLocal(ip) }), float64(unrelated), addr)
	}
	for _, bindsAny := range []string{"0", "1"} {
		for _, family := range []string{"ipv4", "ipv6"} {
			require.NoError(t, os.WriteFile("/proc/sys/net/"+family+"/ip_nonlocal_bind", []byte(bindsAny), 0))
		}
		for _, cases := range []map[string]bool{common, rare} {
			for addr, want := range cases {
				assert.Equal(t, want, host.Default().Providers.IsLocal(netip.MustParseAddr(addr)), "%s with ip_nonlocal_bind=%s", addr, bindsAny)
			}
		}
	}
}
