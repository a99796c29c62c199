package stream

import (
	"net"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

func TestViolations(t *testing.T) {
	for want, c := range map[string]struct {
		flags uint8 // These and size describe what comes first, and is allowed.
		size  int
		bad   wire.FrameHeader // It comes with two bytes.
	}{
		"data after FIN":               {fin, 0, wire.FrameHeader{Consumed: 1}},
		"2 bytes with credit for 1":    {0, window - 1, wire.FrameHeader{Flags: pooled, Consumed: 1}},
		"2 bytes with credit for 0":    {0, wire.Floor, wire.FrameHeader{Consumed: 1}},
		"read 0 bytes after 1":         {0, 0, wire.FrameHeader{}},
		"read 2 bytes after 1, and 1 ": {0, 0, wire.FrameHeader{Consumed: 2}},
	} {
		t.Run(want, func(t *testing.T) {
			scripted(t, Config{ReadBuffer: window}, func(t *testing.T, p *script, s *Stream) {
				p.write(pattern(1))
				p.consume(1)
				p.send(c.flags, pattern(c.size))
				err := peek(p, func() error { return p.receive(c.bad, pattern(2)) })
				require.ErrorAs(t, err, new(*wire.ProtocolError))
				assert.ErrorContains(t, err, want)
				assert.Equal(t, c.size, s.Stats().Unread)
				p.locked(func() { p.end(err) })
				assert.Equal(t, []error{err}, p.breaks())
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
