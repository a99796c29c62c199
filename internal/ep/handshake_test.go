package ep

import (
	"errors"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestGreetingHasItsDocumentedLayout(t *testing.T) {
	g := greeting{kind: welcome, oldest: 1, newest: 2, credit: 6, process: 0x0807060504030201}
	require.Equal(t, "FNET\x01\x01\x02\x06\x00\x00\x00\x00\x01\x02\x03\x04\x05\x06\x07\x08", string(g.bytes()))
}

func TestLaterReleaseThatStillSpeaksThisVersionIsWelcome(t *testing.T) {
	_, verdict := judgeHello(append(greeting{kind: hello, oldest: 1, newest: 9}.bytes(), "more fields"...))
	require.EqualValues(t, welcome, verdict)
}

func FuzzHandshake(f *testing.F) {
	for kind := range uint8(refusedPath + 2) {
		f.Add(greet(kind, ownReceives).bytes())
	}
	f.Add([]byte("HTTP/1.1 400 Bad Request\r\n"))
	f.Fuzz(func(t *testing.T, b []byte) {
		if g, verdict := judgeHello(b); verdict == welcome {
			assert.Equal(t, b[:8], g.bytes()[:8])
			assert.True(t, g.kind == hello && g.oldest <= wireVersion && g.newest >= wireVersion)
		}
		if g, err := judgeAnswer(b); err == nil {
			assert.True(t, g.kind == welcome && string(b[:4]) == magic)
		} else {
			assert.True(t, errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EPROTO), err)
		}
	})
}

func TestProviderFilterIsReadAsLibfabricReadsIt(t *testing.T) {
	assert.False(t, hides("", "verbs"))
	assert.False(t, hides("TCP,verbs", "tcp"))
	assert.False(t, hides("tcp", "tcp;ofi_rxm"))
	assert.False(t, hides("^shm", "verbs"))
	assert.True(t, hides("tcp", "verbs"))
	assert.True(t, hides("^shm,verbs", "verbs"))
}
