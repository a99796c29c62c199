package stream

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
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

func TestKeepAliveCanBeTurnedOff(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetKeepAlive(false))
		time.Sleep(time.Hour)
		assert.Zero(t, p.probed())
		assert.False(t, p.isClosed())
	})
}

func TestReadBufferIsToldToThePeerAtOnce(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		for size, want := range map[int]int{0: leastWindow, 490 << 10: 490 << 10, 8<<20 + 1: 8<<20 + 1<<10, plenty: wire.MaxWindow} {
			require.NoError(t, s.SetReadBuffer(size))
			assert.Equal(t, []wire.FrameHeader{{Window: want}}, p.sent())
		}
	})
}

func TestWriteBufferBoundsWhatIsCopiedAheadOfTheLane(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetWriteBuffer(20<<10))
		p.allow(0)
		start(s.Write, pattern(window))
		assert.Equal(t, 20<<10, peek(p, s.ParcelLen))
	})
}

func TestNoDelayKeepsAWriteFromWaitingForOthers(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		for _, noDelay := range []bool{true, false} {
			require.NoError(t, s.SetNoDelay(noDelay))
			p.write(pattern(1))
			assert.Equal(t, !noDelay, peek(p, func() bool { return p.mayWait }))
		}
	})
}
