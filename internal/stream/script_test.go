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
	window = wire.InitialWindow

	fin     = wire.FlagFin
	closed  = wire.FlagClosed
	reset   = wire.FlagReset
	blocked = wire.FlagBlocked
)

// A frame is one that the stream has sent.
type frame struct {
	wire.FrameHeader
	data []byte
	ack  bool
}

// A shape is a frame without its limit and its bytes.
type shape struct {
	size  int
	flags uint8
	ack   bool
}

// A script is a stream whose peer the test plays.
type script struct {
	*fakeLink
	t      *testing.T
	frames []frame
}

// scripted runs test in a bubble.
func scripted(t *testing.T, cfg Config, test func(t *testing.T, p *script, s *Stream)) {
	synctest.Test(t, func(t *testing.T) {
		links, stop := startLinks(t, 1, cfg)
		defer stop()
		p := &script{fakeLink: links[0], t: t}
		p.locked(func() { p.carry = p.record })
		test(t, p, p.s)
	})
}

func (p *script) record(b []byte, ack bool) {
	h, data, err := wire.ParseFrame(b)
	assert.NoError(p.t, err)
	p.frames = append(p.frames, frame{h, bytes.Clone(data), ack})
}

// locked runs f with the lock, once all other goroutines are at rest.
func (p *script) locked(f func()) {
	synctest.Wait()
	p.shard.Lock()
	defer p.shard.Unlock()
	f()
}

// peek returns what f reads under the lock.
func peek[T any](p *script, f func() T) (v T) {
	p.locked(func() { v = f() })
	return v
}

func (p *script) stall()  { p.locked(func() { p.stalled = true }) }
func (p *script) resume() { p.locked(func() { p.stalled = false; p.Ready() }) }

func (p *script) isClosed() bool  { return peek(p, func() bool { return p.closed }) }
func (p *script) breaks() []error { return peek(p, func() []error { return p.broke }) }

func (p *script) loans() (n int) {
	p.locked(func() { n, _ = p.shard.Pool().Count() })
	return n
}

// sent returns the frames since the last call.
func (p *script) sent() (frames []frame) {
	p.locked(func() { frames, p.frames = p.frames, nil })
	return frames
}

func (p *script) shapes() (shapes []shape) {
	for _, f := range p.sent() {
		shapes = append(shapes, shape{len(f.data), f.Flags, f.ack})
	}
	return shapes
}

func encode(flags uint8, limit uint64, data []byte) []byte {
	b := make([]byte, wire.FrameHeaderLen, wire.FrameHeaderLen+len(data))
	wire.FrameHeader{Flags: flags, Limit: limit}.Put(b)
	return append(b, data...)
}

// put delivers a frame that leaves the limit as it is. It needs the lock.
func (p *script) put(flags uint8, data []byte) {
	assert.NoError(p.t, p.receive(encode(flags, p.s.limit, data)))
}

// send delivers data in as many frames as it takes, with flags on the last.
func (p *script) send(flags uint8, data []byte) {
	const most = maxFrame
	p.locked(func() {
		for ; len(data) > most; data = data[most:] {
			p.put(0, data[:most])
		}
		p.put(flags, data)
	})
}

func (p *script) grant(limit uint64) {
	p.locked(func() { require.NoError(p.t, p.receive(encode(0, limit, nil))) })
}

func (p *script) read(n int) []byte {
	p.t.Helper()
	b := make([]byte, n)
	_, err := io.ReadFull(p.s, b)
	require.NoError(p.t, err)
	return b
}

func (p *script) write(b []byte) {
	p.t.Helper()
	n, err := p.s.Write(b)
	require.NoError(p.t, err)
	require.Equal(p.t, len(b), n)
}

type result struct {
	n   int
	err error
}

// start runs a Read or a Write in a goroutine.
func start(call func([]byte) (int, error), b []byte) <-chan result {
	done := make(chan result, 1)
	go func() {
		n, err := call(b)
		done <- result{n, err}
	}()
	return done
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

func payload(frames []frame) (data []byte) {
	for _, f := range frames {
		data = append(data, f.data...)
	}
	return data
}
