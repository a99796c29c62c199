package stream

import (
	"io"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLimitRisesByTheQuarter(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(window))
		for i := range uint64(4) {
			p.read(window/4 - 1)
			require.Empty(t, p.sent())
			p.read(1)
			frames := p.sent()
			require.Len(t, frames, 1)
			require.Equal(t, window+(i+1)*window/4, frames[0].Limit)
		}
	})
}

func TestEveryFrameCarriesALimitThatNeverFalls(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
		p.send(0, pattern(100))
		p.read(60)
		p.write(pattern(1))
		p.send(0, pattern(window-40))
		p.write(pattern(1))
		frames := p.sent()
		require.Len(t, frames, 2)
		assert.EqualValues(t, window+60, frames[0].Limit)
		assert.EqualValues(t, window+60, frames[1].Limit)
	})
}

func TestWindowDoublesForABlockedPeerAndAPromptReader(t *testing.T) {
	const readBuffer = 1 << 20
	scripted(t, Config{ReadBuffer: readBuffer}, func(t *testing.T, p *script, s *Stream) {
		p.send(0, pattern(window))
		p.read(window)
		require.Equal(t, window, s.Stats().ReceiveWindow, "the peer was not blocked")

		p.send(blocked, pattern(window))
		p.read(window - 1)
		require.Equal(t, window, s.Stats().ReceiveWindow, "the reader is behind")
		p.sent()
		p.read(1)
		require.Equal(t, 2*window, s.Stats().ReceiveWindow)
		require.EqualValues(t, 4*window, p.sent()[0].Limit)

		p.send(0, pattern(1))
		p.read(1)
		require.Equal(t, 2*window, s.Stats().ReceiveWindow, "one BLOCKED counts once")

		for range 2 {
			p.send(blocked, pattern(1))
			p.read(1)
			require.Equal(t, readBuffer, s.Stats().ReceiveWindow)
		}
	})
}

func TestCloseReadKeepsTheWindowOpen(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.send(0, pattern(window))
		require.NoError(t, s.CloseRead())
		p.send(0, pattern(window))
		frames := p.sent()
		require.Len(t, frames, 2)
		assert.EqualValues(t, 3*window, frames[1].Limit)
		assert.Equal(t, result{0, io.EOF}, <-start(s.Read, make([]byte, 1)))
	})
}
