package stream

import (
	"io"
	"net"
	"os"
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestViolations(t *testing.T) {
	for want, c := range map[string]struct {
		flags uint8 // These and size describe what comes first, and is allowed.
		size  int
		bad   []byte
	}{
		"shorter than its header":   {0, 0, make([]byte, wire.FrameHeaderLen-1)},
		"a frame after closing":     {fin | closed, 0, encode(0, window, nil)},
		"data after FIN":            {fin, 0, encode(0, window, pattern(1))},
		"2 bytes with credit for 1": {0, window - 1, encode(0, window, pattern(2))},
		"took back credit":          {0, 0, encode(0, window-1, pattern(1))},
	} {
		t.Run(want, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.send(c.flags, pattern(c.size))
				err := peek(p, func() error { return p.receive(c.bad) })
				require.ErrorAs(t, err, new(*wire.ProtocolError))
				assert.ErrorContains(t, err, want)
				assert.Equal(t, c.size, s.Stats().Unread)
				p.locked(func() { p.end(err) })
				assert.Equal(t, []error{err}, p.breaks())
			})
		})
	}
}

func TestReadGivesTheBytesAndThenHowTheStreamEnded(t *testing.T) {
	for name, c := range map[string]struct {
		flags     uint8
		end, want error // A nil want is EOF.
	}{
		"FIN":                {flags: fin},
		"CLOSED":             {flags: fin | closed},
		"FIN and disconnect": {flags: fin, end: syscall.ECONNRESET},
		"RESET":              {flags: reset, want: syscall.ECONNRESET},
		"disconnect":         {end: syscall.ECONNRESET, want: syscall.ECONNRESET},
		"timeout":            {end: syscall.ETIMEDOUT, want: syscall.ETIMEDOUT},
	} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.send(c.flags, pattern(200<<10))
				if c.end != nil {
					p.locked(func() { p.end(c.end) })
				}
				got, err := io.ReadAll(s)
				requirePattern(t, 200<<10, got)
				require.ErrorIs(t, err, c.want)
				_, err = io.ReadAll(s)
				assert.ErrorIs(t, err, c.want, "it says so every time")
			})
		})
	}
}

func TestShortFrameGoesStraightToAWaitingRead(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		b := make([]byte, 16)
		done := start(s.Read, b)
		p.locked(func() {
			p.put(0, []byte("one"))
			assert.Equal(t, "one", string(b[:3]), "Read has not had the lock yet")
			p.put(0, []byte("two"))
		})
		require.Equal(t, result{3, nil}, <-done)
		assert.Equal(t, "one", string(b[:3]))
		assert.Equal(t, "two", string(p.read(3)))
	})
}

func TestShortFrameDoesNotOvertakeALongOne(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		b := make([]byte, 4)
		done := start(s.Read, b)
		p.locked(func() {
			p.put(0, []byte("longer"))
			p.put(0, []byte("!"))
		})
		require.Equal(t, result{4, nil}, <-done)
		assert.Equal(t, "longer!", string(b)+string(p.read(3)))
	})
}

func TestReadsBufferIsLeftAloneAfterItReturns(t *testing.T) {
	for want, end := range map[error]func(*Stream){
		os.ErrDeadlineExceeded: func(s *Stream) { _ = s.SetReadDeadline(time.Now()) },
		net.ErrClosed:          (*Stream).Abandon,
	} {
		t.Run(want.Error(), func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				b := make([]byte, 4)
				done := start(s.Read, b)
				synctest.Wait()
				end(s)
				require.Equal(t, result{0, want}, <-done)
				p.send(0, []byte("late"))
				assert.Equal(t, make([]byte, 4), b)
				if s.SetReadDeadline(time.Time{}) == nil {
					assert.Equal(t, "late", string(p.read(4)))
				}
			})
		})
	}
}

func TestFrameThatRacesTheDeadlineIsReadOnce(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		for i := range 200 {
			b := make([]byte, 4)
			done := start(s.Read, b)
			p.locked(func() {
				require.NoError(t, s.SetReadDeadline(time.Now()))
				for range i {
					runtime.Gosched() // Read may get as far as waiting for the lock.
				}
				p.put(0, []byte("race"))
			})
			require.Equal(t, result{4, nil}, <-done)
			require.Equal(t, "race", string(b))
			require.Zero(t, s.Stats().Unread)
			require.NoError(t, s.SetReadDeadline(time.Time{}))
		}
	})
}
