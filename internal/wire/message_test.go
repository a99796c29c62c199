package wire

import (
	"bytes"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// dirty returns a used buffer, in which a byte that is not written shows.
func dirty(n int) []byte { return bytes.Repeat([]byte{0xff}, n) }

func assertViolation(t *testing.T, err error, what string) {
	t.Helper()
	assert.EqualError(t, err, "connection reset: the peer broke the fabricnet protocol: "+what)
	assert.ErrorIs(t, err, syscall.ECONNRESET)
}

func TestHeaderHasItsDocumentedLayout(t *testing.T) {
	h := Header{Flags: FlagAck | FlagStarved, Want: 1 << 16, Size: 1 << 11, Seq: 0x0201, Received: 0x0403, Limit: 0x0605, Marks: 7}
	b := dirty(HeaderLen)
	h.Put(b)
	assert.Equal(t, "\x05\x10\x0b\x07\x01\x02\x03\x04\x05\x06\x00\x00", string(b))

	// The reserved bytes are ignored.
	got, err := ParseHeader([]byte("\x05\x10\x0b\x07\x01\x02\x03\x04\x05\x06\xff\xff"))
	require.NoError(t, err)
	assert.Equal(t, h, got)
}

func TestConstantsHaveTheirDocumentedValues(t *testing.T) {
	assert.Equal(t, []int{1, 2, 4}, []int{FlagAck, FlagDrain, FlagStarved})
	assert.Equal(t, []int{1, 2, 4, 8, 16, 32}, []int{FlagFin, FlagClosed, FlagReset, FlagBlocked, FlagPooled, FlagFlowing})
	assert.Equal(t, []int{1, 2, 4, 8}, []int{FlagShare, FlagNamedPort, FlagProof, FlagPlain})
	assert.Equal(t, 8192, Floor)
}

func TestLargerSizesAreTakenForTheLargest(t *testing.T) {
	for _, exponent := range []byte{18, 19, 64, 255} {
		h, err := ParseHeader([]byte{1: exponent, 2: exponent, HeaderLen - 1: 0})
		require.NoError(t, err)
		assert.Equal(t, Header{Want: MaxReceive, Size: MaxReceive}, h, "2^%d", exponent)
	}
}

func TestMalformedHeaderIsAViolation(t *testing.T) {
	for what, b := range map[string][]byte{
		"a message of 0 bytes is shorter than its header":          nil,
		"a message of 11 bytes is shorter than its header":         dirty(11),
		"it offered receives of 1024 bytes, and the least is 2048": {2: 10, HeaderLen - 1: 0},
	} {
		_, err := ParseHeader(b)
		assertViolation(t, err, what)
	}
}

func TestPrefixHasItsDocumentedLayout(t *testing.T) {
	b := dirty(PrefixLen)
	PutPrefix(b, 0x04030201, 0x08070605)
	assert.Equal(t, "\x01\x02\x03\x04\x05\x06\x07\x08", string(b))
}

func TestNextFrameSplitsABody(t *testing.T) {
	const first, empty = "\x01\x02\x03\x04\x03\x00\x00\x00abc", "\x07\x00\x00\x00\x00\x00\x00\x00"
	link, frame, rest, err := NextFrame([]byte(first + empty))
	require.NoError(t, err)
	assert.EqualValues(t, 0x04030201, link)
	assert.Equal(t, "abc", string(frame))
	require.Equal(t, empty, string(rest))

	link, frame, rest, err = NextFrame(rest)
	require.NoError(t, err)
	assert.EqualValues(t, 7, link)
	assert.Empty(t, frame)
	assert.Empty(t, rest)
}

func TestMalformedPrefixIsAViolation(t *testing.T) {
	for what, body := range map[string]string{
		"7 stray bytes follow a message's last frame":                 "1234567",
		"a frame claims 4 bytes, and its message has 3 left":          "link\x04\x00\x00\x00abc",
		"a frame claims 4294967295 bytes, and its message has 0 left": "link\xff\xff\xff\xff",
	} {
		_, _, _, err := NextFrame([]byte(body))
		assertViolation(t, err, what)
	}
}
