package control

import (
	"errors"
	"os"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/wire"
)

// restDelay is how long a reader that rests keeps its goroutine, so that a run of dials does not start one each.
const restDelay = 100 * time.Millisecond

type buffer [2 * (wire.NoticeLen + wire.MaxNoticeBody)]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// A Handler takes what a [Reader] finds. Its methods are called with the lock held.
type Handler interface {
	// OnNotice takes a notice, whose body is valid during the call only. An error ends the reading.
	OnNotice(wire.Notice) error
	// OnEnd is the last call. The error is [io.EOF] if the peer's kernel has sent all that it was given.
	OnEnd(error)
}

// A Reader reads an endpoint's inbound socket, on a goroutine of its own. The methods need the lock.
type Reader struct {
	socket  Socket
	lock    Lock
	handler Handler

	resting, asleep bool

	// Only the goroutine uses these. An idle reader holds no buffer.
	buf    *buffer
	filled int
}

// NewReader takes over a socket.
func NewReader(s Socket, lock Lock, h Handler) *Reader {
	s.SetInbound()
	r := &Reader{socket: s, lock: lock, handler: h}
	go r.run()
	return r
}

// Silence is [Socket.Silence].
func (r *Reader) Silence() (time.Duration, bool) { return r.socket.Silence() }

// SetResting says whether notices may wait. The goroutine then ends, since programs
// check that none is left after their last Close.
func (r *Reader) SetResting(resting bool) {
	var until time.Time
	if r.resting = resting; resting {
		until = time.Now().Add(restDelay)
	}
	_ = r.socket.SetReadDeadline(until) // It fails only once the socket is closed.
	if r.asleep && !resting {
		r.asleep = false
		go r.run()
	}
}

func (r *Reader) run() {
	for r.handle(r.read()) {
	}
}

func (r *Reader) read() error {
	if r.buf == nil {
		var first [1]byte
		if _, err := r.socket.Peek(first[:]); err != nil {
			return err
		}
		r.buf = buffers.Get().(*buffer)
	}
	n, err := r.socket.Read(r.buf[r.filled:])
	r.filled += n
	return err
}

// handle takes the result of a read, and reports whether to read on.
func (r *Reader) handle(err error) bool {
	r.lock.Lock()
	defer r.lock.FlushAndUnlock()
	if errors.Is(err, os.ErrDeadlineExceeded) {
		r.asleep = r.resting
		return !r.asleep
	}
	if err == nil {
		err = r.parse()
	}
	if err != nil {
		r.handler.OnEnd(err)
	}
	return err == nil
}

// parse passes on the notices that are whole, and keeps the rest.
func (r *Reader) parse() error {
	rest := r.buf[:r.filled]
	for {
		notice, size, err := wire.NextNotice(rest)
		if err == nil && size > 0 {
			err = r.handler.OnNotice(notice)
		}
		if err != nil {
			return err
		}
		if size == 0 {
			break
		}
		rest = rest[size:]
	}
	if len(rest) < r.filled {
		r.filled = copy(r.buf[:], rest)
	}
	if r.filled == 0 {
		buffers.Put(r.buf)
		r.buf = nil
	}
	return nil
}
