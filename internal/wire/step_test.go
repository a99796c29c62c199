package wire

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStepHasItsDocumentedLayout(t *testing.T) {
	for want, s := range map[string]Step{
		"\x80\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00": {Kind: StepHangUp},
		"\x81\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00": {Kind: StepOpen},
		"\x82\x00\x14\x00\x01\x04\x01\x00\x00\x00\x00\x00": Answer(Welcome, 1025, 5<<20),
		"\x83\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00": {Kind: StepConfirm},
		"\x84\x00\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08": {Kind: StepHeld, Value: 0x0807060504030201},
		"\x85\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00": {Kind: StepVouched, Value: 9},
		"\x86\x02\x00\x00\x00\x00\x60\x00\x00\x00\x00\x00": {Kind: StepGrant, Window: 2 << 10, Value: 6 << 20},
		"\x87\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00": {Kind: StepLoan, Value: 9},
		"\x88\x00\x00\x00\x09\x00\x00\x00\x00\x00\x00\x00": {Kind: StepReturn, Value: 9},
	} {
		b := dirty(FrameHeaderLen)
		s.Put(b)
		assert.Equal(t, want, string(b))
		h, _, err := ParseFrame(b)
		require.NoError(t, err)
		got, ok := h.Step()
		assert.True(t, ok)
		assert.Equal(t, s, got)
		assert.Equal(t, want[0] >= 0x86, s.OfPool())
	}
}

func TestAnswerHasAVerdictAndAPort(t *testing.T) {
	s := Answer(RefusedBacklog, 1025, 0)
	assert.Equal(t, RefusedBacklog, s.Verdict())
	assert.EqualValues(t, 1025, s.Port())
}

func TestRouteSurvivesAHelloAndFitsVerbs(t *testing.T) {
	route := func(dialer, listener string) Route {
		return RouteOf(netip.MustParseAddr(dialer), netip.MustParseAddrPort(listener))
	}
	r := route("192.0.2.1", "192.0.2.2:258")
	hello := r.Append(Greet(Hello, 0).Bytes())
	const mapped = "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\xff\xff"
	assert.Equal(t, mapped+"\xc0\x00\x02\x01"+mapped+"\xc0\x00\x02\x02\x02\x01", string(hello[GreetingLen:]))
	assert.LessOrEqual(t, len(hello), 55)
	assert.Equal(t, r, ParseRoute(append(hello, 0, 0)))
	assert.NotEqual(t, r, ParseRoute(hello[:len(hello)-1]))
	assert.NotEqual(t, r, route("192.0.2.1", "192.0.2.2:259"))
	assert.Equal(t, route("fe80::1%a", "[fe80::2%a]:1"), route("fe80::1%b", "[fe80::2]:1"))
}
