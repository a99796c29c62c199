package stream

import (
	"runtime"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// These tests act while a copy has released the lock. Nothing can pause a copy,
// so they race a long one. Their assertions hold in every order.

const longCopy = 1 << 20

// race repeats test until it has reported a few times that it acted during the copy.
func race(t *testing.T, test func(t *testing.T, p *script, s *Stream) (caught bool)) {
	const enough, attempts = 3, 100
	caught := 0
	for i := 0; i < attempts && caught < enough && !t.Failed(); i++ {
		scripted(t, Config{WriteBuffer: longCopy}, func(t *testing.T, p *script, s *Stream) {
			p.stall()
			p.locked(func() { p.noParcels = true }) // They would cut the copy short.
			p.grant(4 * longCopy)
			if test(t, p, s) {
				caught++
			}
		})
	}
	if caught == 0 && !t.Failed() {
		t.Skip("no goroutine ran during the copy, which takes a second processor")
	}
}

// during runs work in a goroutine. It calls act with the lock as soon as
// copying says so, or else after work, and reports whether it was the former.
func (p *script) during(work func(), copying func() bool, act func()) (caught bool) {
	synctest.Wait()
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for over := false; !caught && !over; runtime.Gosched() {
		select {
		case <-done:
			over = true
		default:
		}
		p.shard.Lock()
		if caught = copying(); caught || over {
			act()
		}
		p.shard.Unlock()
	}
	<-done
	return caught
}

// duringFill takes one long frame from the stream, and calls act meanwhile.
func (p *script) duringFill(act func()) (caught bool) {
	room := make([]byte, wire.FrameHeaderLen+longCopy)
	return p.during(func() {
		p.shard.Lock()
		defer p.shard.Unlock()
		frame, ack := p.nextFrame(room)
		p.record(frame, ack)
	}, func() bool { return p.s.filling }, act)
}

// interruptions end a Write. They need the lock.
var interruptions = map[string]func(*script){
	"deadline":   func(p *script) { assert.NoError(p.t, p.s.SetWriteDeadline(time.Now())) },
	"Close":      func(p *script) { p.s.beginClose() },
	"CloseWrite": func(p *script) { p.s.finishWriting() },
}

// losses drop what has not been sent. They need the lock.
var losses = map[string]func(*script){
	"disconnect":    func(p *script) { p.end(syscall.ECONNRESET) },
	"peer's RESET":  func(p *script) { p.put(reset, nil) },
	"peer's CLOSED": func(p *script) { p.put(fin|closed, nil) },
	"linger 0":      func(p *script) { p.s.linger = 0; p.s.beginClose() },
}

func TestWriteKeepsItsBufferUntilFillHasCopiedIt(t *testing.T) {
	for name, interrupt := range interruptions {
		t.Run(name, func(t *testing.T) {
			race(t, func(t *testing.T, p *script, s *Stream) bool {
				// What is left after one frame is too much to queue.
				b := append(pattern(2*longCopy), 0)
				done := start(func(b []byte) (int, error) {
					n, err := s.Write(b)
					p.shard.Lock()
					assert.False(t, s.filling, "Write returned during the copy")
					p.shard.Unlock()
					clear(b)
					return n, err
				}, b)
				caught := p.duringFill(func() { interrupt(p) })
				r := <-done
				require.Error(t, r.err)
				require.Equal(t, longCopy, r.n)
				p.resume()
				requirePattern(t, r.n, payload(p.sent()))
				return caught
			})
		})
	}
}

func TestFinNeverFollowsBytesLostDuringFill(t *testing.T) {
	for name, lose := range losses {
		t.Run(name, func(t *testing.T) {
			race(t, func(t *testing.T, p *script, s *Stream) bool {
				p.locked(func() { s.maxQueue++ })
				p.write(pattern(longCopy + 1)) // One byte does not fit in the frame.
				require.NoError(t, s.CloseWrite())
				caught := p.duringFill(func() { lose(p) })
				p.resume()
				frames := p.sent()
				require.Len(t, frames, 1)
				assert.Zero(t, frames[0].Flags)
				requirePattern(t, longCopy, frames[0].data)
				assert.Zero(t, peek(p, func() int { return s.outbox.len }), "the outbox is freed")
				return caught
			})
		})
	}
}

func TestWriteBeingQueuedReportsOnlyWhatPrecedesFin(t *testing.T) {
	for _, name := range []string{"Close", "CloseWrite"} {
		t.Run(name, func(t *testing.T) {
			race(t, func(t *testing.T, p *script, s *Stream) bool {
				b := pattern(longCopy)
				var r result
				caught := p.during(
					func() { r.n, r.err = s.Write(b); clear(b) },
					func() bool { return s.source != nil && len(s.source) == 0 },
					func() {
						interruptions[name](p)
						p.stalled = false // FIN can leave before the copy has ended.
					},
				)
				assert.Equal(t, r.n < longCopy, r.err != nil)
				frames := p.sent()
				requirePattern(t, r.n, payload(frames))
				require.NotEmpty(t, frames)
				for i, f := range frames {
					assert.Equal(t, i == len(frames)-1, f.Flags&fin != 0, "FIN on frame %d", i)
				}
				return caught
			})
		})
	}
}
