package control

import (
	"bytes"
	"io"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/wire"
)

var text = func() []byte {
	b := make([]byte, 2*wire.MaxNoticeBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b) // It never fails.
	return b
}()

// numbered returns the n'th notice, whose body no other has.
func numbered(n, size int) wire.Notice {
	return wire.Notice{Kind: wire.NoticeFrames, Count: uint64(n), Body: text[n%wire.MaxNoticeBody:][:size]}
}

func encode(n wire.Notice) []byte {
	head := n.Head()
	return append(head[:], n.Body...)
}

// A pipe is one control socket, the lock of both its ends, and its reader's handler.
type pipe struct {
	sync.Mutex
	out, in Socket
	sent    []wire.Notice
	got     []wire.Notice
	rooms   atomic.Int32
	ended   chan error
}

func newPipe(t *testing.T) *pipe {
	out := bind(t)
	return &pipe{out: out, in: OS{}.View(newPort(t).connect(t, out)), ended: make(chan error, 1)}
}

func (p *pipe) OnNotice(n wire.Notice) error {
	n.Body = bytes.Clone(n.Body)
	p.got = append(p.got, n)
	return nil
}

func (p *pipe) OnEnd(err error) { p.ended <- err }

func (p *pipe) locked(f func()) {
	p.Lock()
	defer p.Unlock()
	f()
}

func (p *pipe) newWriter() *Writer { return NewWriter(p.out, p, func() { p.rooms.Add(1) }) }

// send needs the lock.
func (p *pipe) send(w *Writer, size int) {
	p.sent = append(p.sent, numbered(len(p.sent), size))
	w.Send(p.sent[len(p.sent)-1])
}

// fill sends what Room allows until the peer's kernel takes no more, and returns the bytes.
func (p *pipe) fill(t *testing.T, w *Writer, size int) (total int) {
	for was := -1; total > was; time.Sleep(100 * time.Millisecond) {
		was = total
		p.locked(func() {
			for room := w.Room(size); room > 0; room = w.Room(size) {
				p.send(w, room)
				require.Zero(t, w.Backlog(), "Room promised what the kernel did not take")
				total += room
			}
		})
	}
	return total
}

// requireDelivered closes the outbound socket, after which all that was sent must arrive.
func (p *pipe) requireDelivered(t *testing.T) {
	t.Helper()
	_ = p.out.Close() // The test may have closed it.
	require.Equal(t, io.EOF, within(t, p.ended))
	require.Len(t, p.got, len(p.sent))
	require.True(t, slices.EqualFunc(p.sent, p.got, func(a, b wire.Notice) bool { return bytes.Equal(encode(a), encode(b)) }), "wrong bytes")
}

func TestFullSocketIsQuietAndDeliversAfterItsOwnerHasGone(t *testing.T) {
	for _, size := range []int{1000, 64 << 10} {
		p := newPipe(t)
		w := p.newWriter()
		require.Greater(t, p.fill(t, w, size), w.Capacity()/2)
		rooms := p.rooms.Load()
		p.locked(func() {
			for range 100 {
				p.send(w, 8)
			}
			require.Zero(t, w.Backlog(), "nothing was in reserve for short notices")
		})
		time.Sleep(100 * time.Millisecond)
		require.LessOrEqual(t, p.rooms.Load(), rooms+1, "it announced room that is not there")

		require.NoError(t, p.out.Close())
		NewReader(p.in, p, p)
		p.requireDelivered(t)
	}
}

func TestBacklogFollowsInOrderOnceThereIsRoom(t *testing.T) {
	p := newPipe(t)
	w := p.newWriter()
	p.locked(func() {
		total := 0
		for w.Backlog() < 1<<20 {
			p.send(w, wire.MaxNoticeBody)
			p.send(w, 0)
			total += wire.MaxNoticeBody + 2*wire.NoticeLen
		}
		require.Equal(t, total, int(w.Progress())+w.Backlog())
		require.Zero(t, w.Room(1))
	})
	NewReader(p.in, p, p)
	eventually(t, "the backlog is stuck", func() (drained bool) {
		p.locked(func() { drained = w.Backlog() == 0 && w.Room(1) == 1 })
		return drained
	})
	require.Positive(t, p.rooms.Load())
	p.requireDelivered(t)
}

func TestWriterThatWaitsLearnsThatItsPeerHasGone(t *testing.T) {
	p := newPipe(t)
	w := p.newWriter()
	p.fill(t, w, 64<<10)
	rooms := p.rooms.Load()
	Reset(p.in)
	eventually(t, "it was not told", func() bool { return p.rooms.Load() > rooms })
	p.locked(func() {
		require.Error(t, w.Err())
		p.send(w, 100)
		require.Zero(t, w.Room(1)+w.Backlog())
		require.False(t, w.waiting, "a broken socket is always ready, so waiting for it would spin")
	})
}

// A choppy is a socket whose reads end after so many bytes, whatever has come.
type choppy struct {
	Socket
	most int
}

func (c choppy) Read(b []byte) (int, error) { return c.Socket.Read(b[:min(len(b), c.most)]) }

func TestNoticesMayBeSplitAtAnyByte(t *testing.T) {
	for most := 1; most <= 3*wire.NoticeLen; most++ {
		p := newPipe(t)
		w := p.newWriter()
		p.locked(func() {
			for _, size := range []int{5, 0, 0, 1, 100, wire.NoticeLen} {
				p.send(w, size)
			}
		})
		NewReader(choppy{p.in, most}, p, p)
		p.requireDelivered(t)
	}
}

func TestReadingEndsAtTheFirstNoticeThatMakesNoSense(t *testing.T) {
	for _, bad := range []wire.Notice{{}, {Kind: wire.NoticeSent + 1}, numbered(0, wire.MaxNoticeBody+1)} {
		p := newPipe(t)
		head := bad.Head()
		write(t, p.out, slices.Concat(encode(numbered(0, 1)), head[:], encode(numbered(1, 1))))
		NewReader(p.in, p, p)
		require.ErrorAs(t, within(t, p.ended), new(*wire.ProtocolError))
		require.Len(t, p.got, 1)
	}
}

func TestRestingEndsTheGoroutineAndLosesNothing(t *testing.T) {
	p, others := newPipe(t), goleak.IgnoreCurrent()
	p.sent = []wire.Notice{numbered(0, 100)}
	b := encode(p.sent[0])
	p.out.SetOutbound()
	write(t, p.out, b[:50])
	r := NewReader(p.in, p, p)
	p.locked(func() {
		r.SetResting(true)
		r.SetResting(false) // This must not start a second goroutine.
		r.SetResting(true)
	})
	eventually(t, "it did not rest", func() (asleep bool) {
		p.locked(func() { asleep = r.asleep })
		return asleep
	})
	goleak.VerifyNone(t, others)

	write(t, p.out, b[50:])
	p.locked(func() { r.SetResting(false) })
	p.requireDelivered(t)
}

func TestWriterMovesOnTheKernelsSmallestBuffer(t *testing.T) {
	p := newPipe(t)
	w := p.newWriter()
	p.out.(*socket).set(true, [3]int{unix.SOL_SOCKET, unix.SO_SNDBUF, 1})
	NewReader(p.in, p, p)
	eventually(t, "the writer has found no room", func() (done bool) {
		p.locked(func() {
			if room := w.Room(100); room > 0 {
				p.send(w, room)
			}
			done = len(p.sent) >= 10 && w.Backlog() == 0
		})
		return done
	})
	p.requireDelivered(t)
}

func (p *pipe) FlushAndUnlock() { p.Unlock() }
