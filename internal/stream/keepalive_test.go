package stream

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (p *script) probed() int { return peek(p, func() int { return p.probes }) }

func TestKeepAliveCountsProbes(t *testing.T) {
	for _, c := range []struct {
		keepAlive, interval time.Duration
		probes              int
	}{
		{0, 15 * time.Second, 9},
		{time.Second, time.Second, 9},
		{100 * time.Millisecond, 100 * time.Millisecond, 20},
		{time.Nanosecond, 10 * time.Millisecond, 200},
	} {
		t.Run(c.keepAlive.String(), func(t *testing.T) {
			scripted(t, Config{KeepAlive: c.keepAlive}, func(t *testing.T, p *script, s *Stream) {
				began := time.Now()
				_, err := s.Read(make([]byte, 1))
				require.ErrorIs(t, err, syscall.ETIMEDOUT)
				assert.Equal(t, c.probes, p.probed())
				assert.Equal(t, time.Duration(c.probes+1)*c.interval, time.Since(began))
				assert.True(t, p.isClosed())
			})
		})
	}
}

func TestSignOfLifeRestartsTheCount(t *testing.T) {
	scripted(t, Config{KeepAlive: time.Second}, func(t *testing.T, p *script, _ *Stream) {
		time.Sleep(9500 * time.Millisecond)
		p.locked(func() { p.status.Heard = p.shard.Now() })
		time.Sleep(10*time.Second - 1)
		require.False(t, p.isClosed())
		time.Sleep(time.Nanosecond)
		assert.True(t, p.isClosed())
		assert.Equal(t, 2*probes, p.probed())
	})
}

func TestWatchdogThatWasPausedStillSendsEveryProbe(t *testing.T) {
	var w watchdog
	w.configure(keepAliveFor(time.Second))
	w.start(1)
	for now := time.Hour; now <= probes*time.Hour; now += time.Hour {
		v, _ := w.tick(now, 0, false)
		require.Equal(t, sendProbe, v)
	}
	v, next := w.tick(probes*time.Hour+1, 0, false)
	require.Equal(t, waitOn, v)
	v, _ = w.tick(probes*time.Hour+1+next, 0, false)
	assert.Equal(t, giveUp, v)
}

func TestWithoutKeepAliveOnlySendsAreWatched(t *testing.T) {
	scripted(t, Config{KeepAlive: -1}, func(t *testing.T, p *script, s *Stream) {
		p.write(pattern(1))
		time.Sleep(time.Hour)
		require.Zero(t, p.probed())

		p.locked(func() { p.status.Unacked = true })
		p.write(pattern(1))
		began := time.Now()
		_, err := s.Read(make([]byte, 1))
		require.ErrorIs(t, err, syscall.ETIMEDOUT)
		assert.Equal(t, sendTimeout, time.Since(began))
	})
}
