package stream

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestKeepAliveSettingsSayWhenASilentPeerIsDropped(t *testing.T) {
	const s = time.Second
	config := func(idle, interval time.Duration, count int) func(*Stream) error {
		return func(s *Stream) error {
			return s.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: idle, Interval: interval, Count: count})
		}
	}
	for name, c := range map[string]struct {
		keepAlive time.Duration
		set       func(*Stream) error
		after     time.Duration
	}{
		"on":          {-1, func(s *Stream) error { return s.SetKeepAlive(true) }, 150 * s},
		"period":      {s, func(s *Stream) error { return s.SetKeepAlivePeriod(time.Minute) }, 69 * s},
		"all":         {-1, config(7*s, 2*s, 5), 17 * s},
		"one probe":   {0, config(s, 8*s, 1), 9 * s},
		"defaults":    {s, config(0, 0, 0), 150 * s},
		"as they are": {s, config(-1, -1, -1), 10 * s},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{KeepAlive: c.keepAlive}, func(t *testing.T, _ *script, s *Stream) {
				began := time.Now()
				require.NoError(t, c.set(s))
				_, err := s.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ETIMEDOUT)
				assert.Equal(t, c.after, time.Since(began))
			})
		})
	}
}

func TestRepeatedKeepAliveSettingsDoNotPutOffTheDrop(t *testing.T) {
	scripted(t, Config{KeepAlive: time.Second}, func(t *testing.T, _ *script, s *Stream) {
		began := time.Now()
		for range 6 {
			time.Sleep(1500 * time.Millisecond)
			require.NoError(t, errors.Join(s.SetKeepAlive(true), s.SetKeepAlivePeriod(time.Second), s.SetKeepAlivePeriod(-1),
				s.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: -1, Count: -1})))
		}
		_, err := s.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		assert.Equal(t, 10*time.Second, time.Since(began))
	})
}

func TestLargeReadBufferIsChargedOnlyOnceThePeerWaits(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetReadBuffer(8<<20))
		p.send(0, pattern(window/2))
		p.read(window / 2)
		require.Equal(t, window, s.Stats().ReceiveWindow)
		p.send(blocked, pattern(window))
		require.Equal(t, 8<<20, s.Stats().ReceiveWindow)
	})
}

func TestReadBufferWidensForAPeerThatWaitsAlready(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.send(blocked, pattern(window))
		require.NoError(t, s.SetReadBuffer(window+smallChunk))
		frames := p.sent()
		require.Len(t, frames, 1)
		require.EqualValues(t, window+smallChunk, frames[0].Limit)

		p.send(blocked, pattern(smallChunk))
		require.NoError(t, s.SetReadBuffer(8<<20))
		frames = p.sent()
		require.Len(t, frames, 1)
		assert.EqualValues(t, 8<<20, frames[0].Limit)
	})
}

func TestReadBufferWidensThoughAReadCameBetweenBlockedAndTheData(t *testing.T) {
	scripted(t, Config{KeepAlive: -1, ReadBuffer: window}, func(t *testing.T, p *script, s *Stream) {
		p.send(blocked, pattern(100))
		p.read(100)
		p.send(0, pattern(window-100))
		require.Empty(t, p.sent(), "without a new limit, the peer does not ask again")
		require.NoError(t, s.SetReadBuffer(8<<20))
		frames := p.sent()
		require.Len(t, frames, 1)
		assert.EqualValues(t, 100+8<<20, frames[0].Limit)
	})
}

func TestWindowWidensWithMemoryThoughBlockedCameAheadOfTheData(t *testing.T) {
	scripted(t, Config{KeepAlive: -1}, func(t *testing.T, p *script, s *Stream) {
		s.shared.budget.SetLimit(16 << 20)
		require.NoError(t, s.SetReadBuffer(8<<20))
		p.send(blocked, nil)
		rest()
		short := s.Stats().ReceiveWindow
		require.Less(t, short, 8<<20)
		for sent := 0; sent < short; sent += smallChunk {
			p.send(0, pattern(smallChunk))
		}
		rest()
		s.shared.budget.SetLimit(1 << 30)
		rest()
		assert.Equal(t, 8<<20, s.Stats().ReceiveWindow)
	})
}

func TestKeepAliveCanBeTurnedOff(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetKeepAlive(false))
		time.Sleep(time.Hour)
		assert.Zero(t, p.probed())
		assert.False(t, p.isClosed())
	})
}

func TestNoDelayEndsTheHoldingOfShortWrites(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		const writes = 3 * burstFrames
		burst := func() {
			for range writes {
				p.write([]byte{1})
			}
		}
		burst()
		require.Len(t, p.sent(), burstFrames)
		require.NoError(t, s.SetNoDelay(true))
		require.Equal(t, []shape{{size: writes - burstFrames}}, p.shapes())
		burst()
		require.Len(t, p.sent(), writes)
	})
}

func TestWriteBufferBoundsWhatIsQueued(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetWriteBuffer(8<<10))
		p.stall()
		p.write(pattern(8 << 10))
		written := start(s.Write, pattern(16<<10))
		rest()
		require.Empty(t, written)
		require.NoError(t, s.SetWriteBuffer(24<<10))
		require.Equal(t, result{n: 16 << 10}, <-written)
		require.Equal(t, 24<<10, s.Status().Unsent)
	})
}
