package stream

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

const (
	// window is that of a scripted peer.
	window = 4 * maxFrame

	fin     = wire.FlagFin
	closed  = wire.FlagClosed
	reset   = wire.FlagReset
	blocked = wire.FlagBlocked
	pooled  = wire.FlagPooled
)

// A script is a stream whose peer the test plays.
type script struct {
	*fakeLink
	t        *testing.T
	headers  []wire.FrameHeader
	data     []byte // all that the stream has sent
	consumed uint64 // how much of that the peer says it has read
}

// scripted runs test in a bubble, and checks that the stream gives back all its memory.
func scripted(t *testing.T, cfg Config, test func(t *testing.T, p *script, s *Stream)) {
	synctest.Test(t, func(t *testing.T) {
		links, stop := startLinks(t, 1, cfg, window)
		p := &script{fakeLink: links[0], t: t}
		defer func() {
			stop()
			assert.Zero(t, p.loans(), "buffers are still out")
			assert.Zero(t, p.charged(), "memory is still charged")
		}()
		p.locked(func() {
			p.carry = func(h wire.FrameHeader, payload []byte) {
				p.headers, p.data = append(p.headers, h), append(p.data, payload...)
			}
		})
		test(t, p, p.s)
	})
}

// locked runs f with the lock, once all other goroutines are at rest.
func (p *script) locked(f func()) {
	synctest.Wait()
	p.shard.Lock()
	defer p.shard.FlushAndUnlock()
	f()
}

// peek returns what f reads under the lock.
func peek[T any](p *script, f func() T) (v T) {
	p.locked(func() { v = f() })
	return v
}

// allow has the link take so many more frames.
func (p *script) allow(frames int) { p.locked(func() { p.turns = frames; p.slot.MarkDirty() }) }

// hold says whether the frames that the link has taken still depend on the process.
func (p *script) hold(held bool) { p.locked(func() { p.held = held; p.moved() }) }

func (p *script) isClosed() bool  { return peek(p, func() bool { return p.closed }) }
func (p *script) breaks() []error { return peek(p, func() []error { return p.broke }) }
func (p *script) loans() int      { return peek(p, func() int { return p.lent }) }
func (p *script) charged() int64  { return peek(p, p.shard.Budget().Buffered.Used) }
func (p *script) taken() []byte   { return peek(p, func() []byte { return p.data }) }

// sent returns the headers since the last call.
func (p *script) sent() (headers []wire.FrameHeader) {
	p.locked(func() { headers, p.headers = p.headers, nil })
	return headers
}

func (p *script) flags() (flags []int) {
	for _, h := range p.sent() {
		flags = append(flags, int(h.Flags))
	}
	return flags
}

// put delivers a frame. It needs the lock.
func (p *script) put(flags uint8, data []byte) {
	assert.NoError(p.t, p.receive(wire.FrameHeader{Flags: flags | pooled, Window: window, Consumed: p.consumed}, data))
}

// send delivers data in as many frames as it takes, with flags on the last.
func (p *script) send(flags uint8, data []byte) {
	p.locked(func() {
		for ; len(data) > maxFrame; data = data[maxFrame:] {
			p.put(0, data[:maxFrame])
		}
		p.put(flags, data)
	})
}

// consume says that the peer has read n more bytes.
func (p *script) consume(n int) { p.locked(func() { p.consumed += uint64(n); p.put(0, nil) }) }

func (p *script) read(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(p.s, b)
	require.NoError(p.t, err)
	return b
}

func (p *script) write(b []byte) {
	p.t.Helper()
	require.Equal(p.t, result{n: len(b)}, resultOf(p.s.Write(b)))
}

type result struct {
	n   int
	err error
}

func resultOf(n int, err error) result { return result{n, err} }

// start runs a Read or a Write in a goroutine, and returns once that has ended or waits.
func start(call func([]byte) (int, error), b []byte) <-chan result {
	return begin(func() result { return resultOf(call(b)) })
}

// begin is start for any call.
func begin[T any](call func() T) <-chan T {
	done := make(chan T, 1)
	go func() { done <- call() }()
	synctest.Wait()
	return done
}

// waits reports whether a call is still waiting, once all other goroutines are at rest.
func waits[T any](done <-chan T) bool {
	synctest.Wait()
	return len(done) == 0
}

var noise = func() []byte {
	b := make([]byte, 2<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

// pattern returns a fresh copy of the same n random bytes.
func pattern(n int) []byte { return bytes.Clone(noise[:n]) }

// requirePattern checks that got is pattern(n), without printing megabytes.
func requirePattern(t *testing.T, n int, got []byte) {
	t.Helper()
	require.Equal(t, n, len(got), "the number of bytes")
	require.True(t, bytes.Equal(noise[:n], got), "the bytes differ")
}
