package stream

import (
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestClosingFlagsGoWithTheLastByte(t *testing.T) {
	const full = maxFrame
	for name, c := range map[string]struct {
		end  func(*script)
		last shape
	}{
		"CloseWrite":             {func(p *script) { require.NoError(p.t, p.s.CloseWrite()) }, shape{1, fin, false}},
		"Close":                  {func(p *script) { p.s.Abandon() }, shape{1, fin | closed, true}},
		"Close with data unread": {func(p *script) { p.send(0, pattern(1)); p.s.Abandon() }, shape{1, reset, true}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, _ *Stream) {
				p.stall()
				p.write(pattern(full + 1))
				c.end(p)
				p.resume()
				assert.Equal(t, []shape{{size: full}, c.last}, p.shapes())
			})
		})
	}
}

func TestCloseWaitsForTheAnswer(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		began, done := time.Now(), make(chan error, 1)
		go func() { done <- s.Close() }()
		require.Equal(t, []shape{{0, fin | closed, true}}, p.shapes())
		require.Empty(t, done)
		require.False(t, p.isClosed())
		p.locked(s.Acked)
		require.NoError(t, <-done)
		assert.Zero(t, time.Since(began))
		assert.True(t, p.isClosed())
		assert.Empty(t, p.breaks())
	})
}

func TestCloseReturnsOnceTheLinkHasDelivered(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.write(pattern(1))
		began, done := time.Now(), make(chan error, 1)
		go func() { done <- s.Close() }()
		p.locked(func() {
			require.Empty(t, done)
			p.delivered = true
			s.Dispatched(false)
		})
		require.NoError(t, <-done)
		assert.Zero(t, time.Since(began))
		assert.False(t, p.isClosed(), "the link goes on until the peer has answered")
	})
}

func TestCloseWaitsLongerWhileThePeersHostAnswers(t *testing.T) {
	for name, c := range map[string]struct {
		cutShort bool
		want     time.Duration
	}{
		"for bytes that Write has taken": {false, busyPatience},
		"but not after a failed Write":   {true, closePatience},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.locked(func() { p.hostAnswers = true })
				p.write(pattern(1))
				if c.cutShort {
					require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Millisecond)))
					_, err := s.Write(pattern(window))
					require.ErrorIs(t, err, os.ErrDeadlineExceeded)
				}
				began := time.Now()
				require.NoError(t, s.Close())
				assert.Equal(t, c.want, time.Since(began))
			})
		})
	}
}

func TestCloseGivesUpOnASilentPeer(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		time.Sleep(hostPatience)
		began := time.Now()
		require.NoError(t, s.Close())
		assert.Equal(t, closePatience, time.Since(began))
		time.Sleep(closeTimeout - closePatience - 1)
		require.False(t, p.isClosed())
		time.Sleep(time.Nanosecond)
		assert.True(t, p.isClosed())
		assert.Equal(t, []error{syscall.ETIMEDOUT}, p.breaks())
	})
}

func TestCloseWithoutLingerSendsNothing(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetLinger(0))
		require.NoError(t, s.Close())
		assert.Empty(t, p.sent())
		assert.True(t, p.isClosed())
	})
}

func TestOnlyTheFirstWriteToAClosedPeerSucceeds(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.send(fin|closed, nil)
		p.write(pattern(1))
		_, err := s.Write(pattern(1))
		assert.ErrorIs(t, err, syscall.EPIPE)
		assert.Empty(t, p.sent())
	})
}
