package stream

import (
	"bytes"
	"net"
	"os"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// writeFunc is Write by way of WriteFunc, for up to maxFrame bytes.
func writeFunc(s *Stream, b []byte) (int, error) {
	return s.WriteFunc(len(b), func(buf []byte) int { return copy(buf, b) })
}

var writers = map[string]func(*Stream, []byte) (int, error){"Write": (*Stream).Write, "WriteFunc": writeFunc}

// eachWriter runs a script for each way to write.
func eachWriter(t *testing.T, test func(t *testing.T, p *script, write func([]byte) (int, error))) {
	for name, write := range writers {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				test(t, p, func(b []byte) (int, error) { return write(s, b) })
			})
		})
	}
}

func TestWriteReturnsOnlyOnceTheLaneHasSentIt(t *testing.T) {
	eachWriter(t, func(t *testing.T, p *script, write func([]byte) (int, error)) {
		for _, size := range []int{1, maxFrame} {
			p.hold(true)
			done := start(write, pattern(size))
			require.True(t, waits(done))
			p.hold(false)
			require.Equal(t, result{n: size}, <-done)
		}
	})
}

func TestWriteStopsAtThePeersWindowAndSaysSo(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Second)))
		done := start(s.Write, pattern(2*window))
		assert.Equal(t, []int{pooled, pooled, pooled, pooled, blocked}, p.flags())
		p.consume(10)
		assert.Equal(t, []int{pooled, blocked}, p.flags())
		require.Equal(t, result{window + 10, os.ErrDeadlineExceeded}, <-done)
		p.consume(window)
		requirePattern(t, window+10, p.taken())
	})
}

func TestWriteGoesOnWhenThePoolIsRefilled(t *testing.T) {
	eachWriter(t, func(t *testing.T, p *script, write func([]byte) (int, error)) {
		p.locked(func() { p.credit = 0 })
		done := start(write, pattern(maxFrame))
		require.Equal(t, []int{0, blocked}, p.flags())
		requirePattern(t, wire.Floor, p.taken())
		p.locked(func() {
			require.True(t, p.awaitsCredit)
			p.credit = plenty
			p.s.Granted()
		})
		require.Equal(t, result{n: maxFrame}, <-done)
		requirePattern(t, maxFrame, p.taken())
	})
}

// The peer forgets that a writer is blocked once it has answered, and then says nothing until a fifth of its window is free.
func TestWriterThatIsStillBlockedAfterAnAnswerSaysSoAgain(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.locked(func() { p.credit = maxFrame })
		start(s.Write, pattern(window))
		require.Equal(t, []int{pooled, blocked}, p.flags())
		p.consume(maxFrame / 2)
		assert.Equal(t, []int{blocked}, p.flags())
	})
}

// interruptions end a Write with the given error. They need the lock.
var interruptions = map[error]func(*script){
	os.ErrDeadlineExceeded: func(p *script) { assert.NoError(p.t, p.s.SetWriteDeadline(time.Now())) },
	net.ErrClosed:          func(p *script) { p.s.beginClose() },
	syscall.EPIPE:          func(p *script) { p.s.ending.closeWrite(); p.s.wakeAll() },
	syscall.ECONNRESET:     func(p *script) { p.put(reset, nil) },
}

func TestInterruptedWriteReportsWhatTheLinkTookAndKeepsNothing(t *testing.T) {
	// Each starts a write of more than taken bytes, and interrupts it at another point.
	for name, c := range map[string]struct {
		taken int
		run   func(p *script, write, interrupt func())
	}{
		"with a parcel on offer": {maxFrame, func(p *script, write, interrupt func()) {
			p.allow(1)
			write()
			p.locked(interrupt)
		}},
		"with its own buffer on offer": {maxFrame, func(p *script, write, interrupt func()) {
			p.allow(1)
			write()
			time.Sleep(loanPeriod)
			p.locked(interrupt)
		}},
		"while it waits for the window": {window, func(p *script, write, interrupt func()) {
			write()
			p.locked(interrupt)
		}},
		"while it fills a parcel": {0, func(p *script, write, interrupt func()) {
			p.locked(func() { p.turns, p.onBorrow = 0, interrupt })
			write()
		}},
		"as the link takes the last of the window": {window, func(p *script, write, interrupt func()) {
			p.allow(window/maxFrame - 1)
			write()
			p.locked(func() { p.sendFrame(); interrupt() })
		}},
	} {
		for want, interrupt := range interruptions {
			t.Run(name+"/"+want.Error(), func(t *testing.T) {
				scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
					require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Minute))) // It ends a write that has missed its wake-up.
					b := pattern(2 * window)
					var done <-chan result
					c.run(p, func() { done = start(s.Write, b) }, func() { interrupt(p) })
					assert.False(t, waits(done), "the write has not woken")
					r := <-done
					assert.ErrorIs(t, r.err, want)
					assert.Equal(t, c.taken, r.n)
					assert.Zero(t, p.loans())
					assert.Zero(t, peek(p, func() pieces { return s.offer.bytes }))
					clear(b)
					p.allow(plenty)
					p.consume(r.n)
					requirePattern(t, r.n, p.taken())
				})
			})
		}
	}
}

func TestStuckWriterGivesItsParcelBackAndLosesNothing(t *testing.T) {
	eachWriter(t, func(t *testing.T, p *script, write func([]byte) (int, error)) {
		p.locked(func() { p.turns, p.room = 1, p.room[:1000] }) // The lane sticks within the parcel.
		done := start(write, pattern(maxFrame))
		time.Sleep(loanPeriod - 1)
		require.Equal(t, 1, p.loans())
		time.Sleep(time.Nanosecond)
		require.Zero(t, p.loans())
		time.Sleep(loanPeriod / 2)
		require.Zero(t, p.loans(), "it has borrowed another")
		p.allow(plenty)
		require.Equal(t, result{n: maxFrame}, <-done)
		requirePattern(t, maxFrame, p.taken())
	})
}

func TestWriteFuncIsChargedForTheCopyThatItWaitsWith(t *testing.T) {
	for name, held := range map[string]bool{"for its turn": false, "for the part that the lane has": true} {
		t.Run(name, func(t *testing.T) {
			scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
				p.locked(func() { p.turns, p.room, p.held = 1, p.room[:1000], held })
				begin(func() result { return resultOf(writeFunc(s, pattern(maxFrame))) })
				time.Sleep(loanPeriod)
				assert.EqualValues(t, maxFrame-1000, p.charged())
			})
		})
	}
}

func TestWriteFuncLendsNoOtherStreamsBytes(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, _ *script, s *Stream) {
		assert.Zero(t, resultOf(s.WriteFunc(maxFrame, func(buf []byte) int {
			assert.Equal(t, maxFrame, bytes.Count(buf, []byte{0}))
			return 0
		})))
	})
}

func TestWriteBuffersConsumesExactlyWhatItReports(t *testing.T) {
	for _, credit := range []int{0, 20 << 10, 30 << 10, 30<<10 + 1, 100 << 10} {
		scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
			const total = 100 << 10
			p.locked(func() { p.credit = credit })
			require.NoError(t, s.SetWriteDeadline(time.Now().Add(time.Second)))
			bufs := net.Buffers{nil, noise[:1], noise[1 : 30<<10], nil, noise[30<<10 : total], nil}
			n, err := s.WriteBuffers(&bufs)
			requirePattern(t, max(credit, wire.Floor), p.taken())
			require.EqualValues(t, len(p.taken()), n)
			requirePattern(t, total, slices.Concat(p.taken(), slices.Concat(bufs...)))
			assert.Equal(t, n < total, err != nil)
			assert.Equal(t, n < total, len(bufs) > 0)
		})
	}
}

func TestOfferGivesItsPiecesInOrderUpToTheirLimit(t *testing.T) {
	for size := range 8 {
		var o offer
		o.bytes = piecesOf([]byte("_a"), [][]byte{nil, []byte("bcd"), []byte("e"), {}, []byte("fg_")})
		o.bytes.skip(1)
		o.bytes = o.bytes.limit(7)
		first, second := make([]byte, size), make([]byte, (7-size)/2)
		o.take(first, nil)
		o.take(second, nil)
		taken := string(first) + string(second)
		assert.Equal(t, "abcdefg"[:len(taken)], taken)
		assert.Equal(t, 7-len(taken), o.len())
		o.withdraw()
		assert.False(t, o.waits())
	}
}

func TestWriteNowTakesWhatTheWindowHasRoomFor(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		require.Equal(t, result{n: window}, resultOf(s.WriteNow(noise)))
		require.Zero(t, resultOf(s.WriteNow(noise)))
		room := begin(s.AwaitRoom)
		require.True(t, waits(room))
		require.Zero(t, resultOf(s.WriteNow(noise)), "it does not wait for another call's turn")
		p.consume(1)
		require.NoError(t, <-room)
		require.Equal(t, result{n: 1}, resultOf(s.WriteNow(noise)))

		p.send(fin|closed, nil)
		require.NoError(t, s.AwaitRoom())
		require.Equal(t, result{n: 1}, resultOf(s.WriteNow(noise[:1])), "the first write to a closed peer succeeds")
		require.ErrorIs(t, s.AwaitRoom(), syscall.EPIPE)
	})
}

func TestWriteNowAndAwaitRoomNeitherSpinNorHangOnAStuckLink(t *testing.T) {
	for _, size := range []int{1, window} {
		scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
			p.allow(0)
			began := time.Now()
			require.Zero(t, resultOf(s.WriteNow(noise[:size])))
			require.Equal(t, loanPeriod, time.Since(began))
			require.Zero(t, p.loans())
			room := begin(s.AwaitRoom)
			require.True(t, waits(room))
			p.allow(plenty)
			require.NoError(t, <-room)

			p.hold(true)
			require.Equal(t, result{n: size}, resultOf(s.WriteNow(noise[:size])))
			require.Equal(t, 2*loanPeriod, time.Since(began))
			requirePattern(t, size, p.taken())
		})
	}
}

// On TCP the first write after the peer's Close succeeds, whenever the news of that comes.
func TestWriteThatWaitsForTheLaneAsThePeerClosesSucceeds(t *testing.T) {
	scripted(t, Config{}, func(t *testing.T, p *script, s *Stream) {
		p.allow(0)
		written := start(s.Write, noise[:3])
		require.True(t, waits(written))
		p.locked(func() {
			p.put(fin|closed, nil)
			p.end(syscall.ECONNRESET)
		})
		require.Equal(t, result{n: 3}, <-written)
		require.ErrorIs(t, resultOf(s.Write(noise[:1])).err, syscall.EPIPE)
	})
}
