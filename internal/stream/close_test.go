package stream

import (
	"errors"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/ep"
)

func TestClosingSendsItsFlagsAndWaitsForTheLane(t *testing.T) {
	for name, c := range map[string]struct {
		end           func(*Stream) error
		unread, flags int
	}{
		"CloseWrite":             {(*Stream).CloseWrite, 1, fin},
		"Close":                  {(*Stream).Close, 0, fin | closed},
		"Close with data unread": {(*Stream).Close, 1, reset},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.send(0, pattern(c.unread))
				p.hold(true)
				done := begin(func() error { return c.end(s) })
				assert.Equal(t, []int{c.flags}, p.flags())
				require.True(t, waits(done))
				p.hold(false)
				require.False(t, waits(done))
				assert.NoError(t, <-done)
				assert.Empty(t, p.breaks())
			})
		})
	}
}

func TestRacingClosesBothWait(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.allow(0)
		first, second := begin(s.Close), begin(s.Close)
		require.True(t, waits(first) && waits(second))
		p.allow(1)
		require.False(t, waits(first) || waits(second))
		assert.Equal(t, []error{nil, net.ErrClosed}, []error{<-first, <-second})
	})
}

func TestClosesPatienceCountsFromTheLanesLastMove(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		linger      int
		moved, want time.Duration // Both count from the call. Zero means that the lane does not say.
	}{
		"the default":        {-1, 0, closePatience},
		"linger":             {3, 0, 3 * s},
		"stuck already":      {-1, -4 * s, closePatience - 4*s},
		"stuck for long":     {-1, -closePatience, 0},
		"it moves once more": {-1, 4 * s, closePatience + 4*s},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				require.NoError(t, s.SetLinger(c.linger))
				p.allow(0)
				time.Sleep(closePatience)
				began, movedAt := time.Now(), p.shard.Now()+c.moved
				if c.moved < 0 {
					p.locked(func() { p.status.StuckSince = movedAt })
				}
				done := begin(s.Close)
				if c.moved > 0 {
					time.Sleep(c.moved)
					p.locked(func() { p.status.StuckSince = movedAt })
				}
				require.NoError(t, <-done)
				assert.Equal(t, c.want, time.Since(began))
				p.allow(1)
				assert.Equal(t, []int{fin | closed}, p.flags(), "the link goes on after Close has given up")
			})
		})
	}
}

func TestCloseWithoutLingerSendsNothing(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetLinger(0))
		require.NoError(t, s.Close())
		assert.Empty(t, p.sent())
		assert.True(t, p.isClosed())
	})
}

func TestEachEndingGivesTheBytesAndThenTheErrorsOfTCP(t *testing.T) {
	const econnreset, epipe, etimedout = syscall.ECONNRESET, syscall.EPIPE, syscall.ETIMEDOUT
	for name, c := range map[string]struct {
		flags     uint8
		end, read error // A nil read is EOF.
		writes    [2]error
		broke     []error
	}{
		"FIN":                {flags: fin},
		"CLOSED":             {flags: fin | closed, writes: [2]error{nil, epipe}},
		"FIN and disconnect": {flags: fin, end: econnreset, writes: [2]error{nil, epipe}},
		"ErrExited":          {end: ep.ErrExited, writes: [2]error{nil, epipe}},
		"ErrLeft":            {0, ep.ErrLeft, econnreset, [2]error{econnreset, epipe}, []error{ep.ErrLeft}},
		"RESET":              {reset, nil, econnreset, [2]error{econnreset, epipe}, []error{econnreset}},
		"disconnect":         {0, econnreset, econnreset, [2]error{econnreset, epipe}, []error{econnreset}},
		"timeout":            {0, etimedout, etimedout, [2]error{etimedout, etimedout}, []error{etimedout}},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.send(c.flags, pattern(200<<10))
				if c.end != nil {
					p.locked(func() { p.end(c.end) })
				}
				for i, want := range c.writes {
					_, err := s.Write(pattern(1))
					assert.ErrorIs(t, err, want, "write %d", i)
				}
				got, err := io.ReadAll(s)
				requirePattern(t, 200<<10, got)
				require.ErrorIs(t, err, c.read)
				_, err = io.ReadAll(s)
				assert.ErrorIs(t, err, c.read, "it says so every time")
				assert.Equal(t, c.broke, p.breaks())
			})
		})
	}
}

func TestExitOfAPeerThatHasStoppedReadingIsAReset(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		done := start(s.Write, pattern(window+1))
		p.locked(func() { p.end(ep.ErrExited) })
		r := <-done
		assert.Equal(t, window, r.n)
		assert.ErrorIs(t, r.err, syscall.ECONNRESET)
	})
}

func TestEndingFollowsLinux(t *testing.T) {
	var e ending
	e.end(syscall.ECONNRESET)
	assert.EqualError(t, errors.Join(e.shutdownError(), e.readError(), e.writeError()),
		"shutdown: "+syscall.ENOTCONN.Error()+"\nread: connection reset by peer\nwrite: broken pipe", "a read has reported the reset")

	e = ending{}
	e.notePeer(fin | closed)
	assert.NoError(t, e.shutdownError())
	assert.True(t, e.mayBounce())
	e.bounce()
	assert.False(t, e.mayBounce())
	assert.ErrorIs(t, e.shutdownError(), syscall.ENOTCONN, "the write has drawn a reset")

	e = ending{}
	e.closeWrite()
	assert.ErrorIs(t, e.writeError(), syscall.EPIPE)
	assert.EqualValues(t, fin, e.takeFlags())
	assert.False(t, e.flagsDue())
	e.close(true)
	assert.EqualValues(t, fin|reset, e.takeFlags(), "a FIN that has left stands")
}
