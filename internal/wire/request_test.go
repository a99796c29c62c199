package wire

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRecordHasItsDocumentedLayout(t *testing.T) {
	assert.Equal(t, "before\x03\x00abc", string(AppendRecord([]byte("before"), []byte("abc"))))
	assert.Equal(t, "\x00\x00", string(AppendRecord(nil, nil)))
}

func TestLongRecordIsCut(t *testing.T) {
	longest := strings.Repeat("x", 4096)
	assert.Equal(t, "\x00\x10"+longest, string(AppendRecord(nil, []byte(longest+"y"))))
}

func TestRequestHasItsDocumentedLayout(t *testing.T) {
	const encoded = "127.0.0.1:5000 [::1]:80"
	r := Request{
		Dialer:   netip.MustParseAddrPort("127.0.0.1:5000"),
		Listener: netip.MustParseAddrPort("[::1]:80"),
	}
	assert.Equal(t, encoded, string(r.Bytes()))
	got, ok := ParseRequest([]byte(encoded))
	require.True(t, ok)
	assert.Equal(t, r, got)
}

func TestMalformedRequestIsRefused(t *testing.T) {
	for name, b := range map[string]string{
		"empty":           "",
		"no dialer":       " 127.0.0.1:2",
		"no listener":     "127.0.0.1:1",
		"no port":         "127.0.0.1 127.0.0.1:2",
		"a host name":     "127.0.0.1:1 localhost:2",
		"three addresses": "127.0.0.1:1 127.0.0.1:2 127.0.0.1:3",
	} {
		_, ok := ParseRequest([]byte(b))
		assert.False(t, ok, name)
	}
}

func FuzzRequest(f *testing.F) {
	addr := netip.MustParseAddrPort("[fe80::1%eth0]:80")
	f.Add(Request{addr, addr}.Bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		if r, ok := ParseRequest(b); ok {
			again, ok := ParseRequest(r.Bytes())
			require.True(t, ok)
			require.Equal(t, r, again)
		}
	})
}
