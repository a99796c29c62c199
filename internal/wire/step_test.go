package wire

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStepHasItsDocumentedLayout(t *testing.T) {
	for want, s := range map[string]Step{
		"":                 {Kind: StepHangUp},
		"\x01\x00\x00\x00": {Kind: StepOpen},
		"\x02\x01\x01\x04": {Kind: StepAnswer, Verdict: Welcome, Port: 1025},
		"\x82\x01\x01\x04": {Kind: StepAnswer, Verdict: Welcome, Port: 1025, MinWindow: true},
		"\x02\x03\x00\x00": {Kind: StepAnswer, Verdict: RefusedBacklog},
		"\x03\x00\x00\x00": {Kind: StepConfirm},
	} {
		b := dirty(StepLen)
		assert.Equal(t, want, string(b[:s.Put(b)]))
	}
}

func FuzzStep(f *testing.F) {
	for _, seed := range []string{"", "\x00\x00\x00\x00", "\x01\x00\x00\x00", "\x02\x00\x01\x04", "\x02\x01\x00\x00", "\x02\x01\x01\x04"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		s, ok := ParseStep(frame)
		if !ok {
			return
		}
		b := dirty(StepLen)
		require.Equal(t, frame, b[:s.Put(b)])
		if s.Kind == StepAnswer {
			require.True(t, s.Verdict > Welcome || s.Verdict == Welcome && s.Port != 0, "an answer that neither gives a port nor refuses")
		}
	})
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
