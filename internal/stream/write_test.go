package stream

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestWriteStopsAtThePeersLimit(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Second)))
		done := start(s.Write, pattern(2*window))
		frames := p.sent()
		requirePattern(t, window, payload(frames))
		for i, f := range frames {
			assert.Equal(t, i == len(frames)-1, f.Flags == blocked, "BLOCKED on frame %d", i)
		}

		p.grant(window + 10)
		more := p.sent()
		require.Len(t, more, 1)
		assert.EqualValues(t, blocked, more[0].Flags)
		requirePattern(t, window+10, payload(append(frames, more...)))
		require.Equal(t, result{window + 10, os.ErrDeadlineExceeded}, <-done)

		p.grant(2 * window)
		assert.Empty(t, p.sent(), "what Write did not report must not follow")
	})
}

func TestWriteQueuesUpToWriteBuffer(t *testing.T) {
	const writeBuffer = 40 << 10
	scripted(t, Config{WriteBuffer: writeBuffer}, func(t *testing.T, p *script, s *Stream) {
		p.stall()
		b := pattern(writeBuffer)
		p.write(b)
		clear(b)
		require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Second)))
		require.Equal(t, result{0, os.ErrDeadlineExceeded}, <-start(s.Write, pattern(1)))
		p.resume()
		requirePattern(t, writeBuffer, payload(p.sent()))
	})
}

func TestLoneWritesGoAtOnce(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		for range 3 * burstFrames {
			p.write(pattern(1))
			require.Equal(t, []shape{{size: 1}}, p.shapes())
			time.Sleep(burstGap + 1)
		}
	})
}

func TestLaterWritesOfABurstAreHeld(t *testing.T) {
	for name, c := range map[string]struct {
		release func(*script)
		size    int
	}{
		"until Acked":        {func(p *script) { p.locked(p.s.Acked) }, 3},
		"until a Read waits": {func(p *script) { start(p.s.Read, make([]byte, 1)) }, 3},
		"until CloseWrite":   {func(p *script) { require.NoError(p.t, p.s.CloseWrite()) }, 3},
		"until a long write": {func(p *script) { p.write(pattern(shortWrite + 1)) }, 3 + shortWrite + 1},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
				for range burstFrames + 3 {
					p.write(pattern(1))
				}
				time.Sleep(time.Second) // No timer sends them.
				require.Equal(t, []shape{{size: 1}, {size: 1}, {size: 1}, {size: 1, ack: true}}, p.shapes())
				c.release(p)
				shapes := p.shapes()
				require.Len(t, shapes, 1)
				assert.Equal(t, c.size, shapes[0].size)
			})
		})
	}
}

func TestWriteNowTakesOnlyWhatNeedsNoWait(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		writeNow := func() int {
			n, err := s.WriteNow(noise[:window])
			require.NoError(t, err)
			return n
		}
		require.Equal(t, []int{256 << 10, window - 256<<10, 0}, []int{writeNow(), writeNow(), writeNow()})
		go s.Write(noise[:2*window]) //nolint:errcheck // It has the turn until the stream closes.
		p.grant(2 * window)
		p.locked(func() {})
		require.Zero(t, writeNow())
	})
}

func TestWriteNowFailsWhereAwaitRoomWouldNotWait(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.write(noise[:window])
		p.send(wire.FlagFin|wire.FlagClosed, nil)
		require.NoError(t, s.AwaitRoom())
		_, err := s.WriteNow(noise[:1])
		require.ErrorIs(t, err, syscall.EPIPE)
	})
}
