package wire

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const encodedPass = "\x01\x02\x03\x04" + "sixteen byte key" + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff\x0a\x00\x00\x02"

func TestPassHasItsDocumentedLayout(t *testing.T) {
	pass := Pass{Ticket{0x04030201, [16]byte([]byte("sixteen byte key"))}, []netip.Addr{netip.MustParseAddr("10.0.0.2")}}
	assert.Equal(t, encodedPass, pass.Body())
	assert.Equal(t, pass, ParsePass(encodedPass))
}

func TestProofsDependOnAllThatAStrangerCouldChange(t *testing.T) {
	dialer := netip.MustParseAddr("10.0.0.1")
	route, elsewhere := RouteOf(dialer, netip.MustParseAddrPort("10.0.0.2:80")), RouteOf(dialer, netip.MustParseAddrPort("10.0.1.2:80"))
	seen := map[uint64]bool{}
	add := func(dialer, listener uint64) { seen[dialer], seen[listener] = true, true }
	add(Ticket{}.Proofs(route, [2]uint16{1, 2}, 3))
	add(Ticket{Key: [16]byte{1}}.Proofs(route, [2]uint16{1, 2}, 3))
	add(Ticket{}.Proofs(elsewhere, [2]uint16{1, 2}, 3))
	add(Ticket{}.Proofs(route, [2]uint16{2, 2}, 3))
	add(Ticket{}.Proofs(route, [2]uint16{1, 1}, 3))
	add(Ticket{}.Proofs(route, [2]uint16{1, 2}, 4))
	assert.Len(t, seen, 12)
}

func FuzzPass(f *testing.F) {
	f.Add(encodedPass + string(netip.IPv6Loopback().AsSlice()) + "rest")
	f.Add(string(dirty(1000)))
	f.Fuzz(func(t *testing.T, body string) {
		pass := ParsePass(body)
		require.LessOrEqual(t, len(pass.Spares), MaxSpares)
		for _, ip := range pass.Spares {
			require.True(t, ip.IsGlobalUnicast(), "a listener could send its dialers to %v", ip)
		}
		require.Equal(t, pass, ParsePass(pass.Body()))
	})
}
