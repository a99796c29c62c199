package control

import (
	"cmp"

	"github.com/fabricnet/fabricnet/internal/ofi/fd"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// leastRoom is the least that is worth a notice.
const leastRoom = 4 << 10

// A Writer sends notices on an endpoint's outbound socket, and never waits. Nothing ever comes back
// on that: Linux resets a socket whose process has exited as soon as data comes for it, and drops
// what it had not sent. The methods need the lock.
type Writer struct {
	socket Socket
	lock   Lock
	onRoom func()

	capacity int
	room     int    // The socket has at least this much.
	backlog  []byte // what the kernel has refused
	written  uint64
	waiting  bool // A goroutine waits for room.
	drained  bool // It has found some since the last call of Room.
	err      error
}

// NewWriter takes over a socket. It calls onRoom, with the lock, when that has drained after being full.
func NewWriter(s Socket, lock Lock, onRoom func()) *Writer {
	return &Writer{socket: s, lock: lock, onRoom: onRoom, capacity: s.SetOutbound()}
}

// Capacity returns what the socket takes while nothing leaves it.
func (w *Writer) Capacity() int { return w.capacity }

// Backlog returns the bytes that Send has taken and the kernel has not. An exit would lose them.
func (w *Writer) Backlog() int { return len(w.backlog) }

// Progress grows as the kernel takes bytes.
func (w *Writer) Progress() uint64 { return w.written }

// Err returns why the socket has failed, or nil. Only a write or Check finds that out.
func (w *Writer) Err() error { return w.err }

// Check looks whether the socket has failed, as even an empty write does.
func (w *Writer) Check() { w.write(nil) }

// Room returns the size of the body that the kernel would take, up to want. After a zero, onRoom follows.
func (w *Writer) Room(want int) int {
	if len(w.backlog) > 0 || w.err != nil {
		return 0
	}
	if w.room < max(want, leastRoom) {
		w.room = w.socket.Room()
	}
	if w.drained { // A kernel that is short of memory shrinks the buffer, and waiting again would spin.
		w.room, w.drained = max(w.room, leastRoom), false
	}
	if w.room < leastRoom {
		w.awaitRoom()
		return 0
	}
	return min(w.room, want)
}

// Send takes all of n, whether or not the kernel does.
func (w *Writer) Send(n wire.Notice) {
	if w.err != nil {
		return
	}
	buf := buffers.Get().(*buffer) // One plain write is far cheaper than a gathering one.
	defer buffers.Put(buf)
	head := n.Head()
	rest := append(append(buf[:0], head[:]...), n.Body...)
	if len(w.backlog) == 0 {
		rest = rest[w.write(rest):]
	}
	if len(rest) > 0 && w.err == nil {
		w.backlog = append(w.backlog, rest...)
		w.awaitRoom()
	}
}

func (w *Writer) write(p []byte) int {
	n, err := w.socket.WriteNow(p)
	if err != nil {
		w.err, w.backlog = cmp.Or(w.err, err), nil
		return 0
	}
	w.room, w.written = w.room-n-fd.WriteOverhead, w.written+uint64(n)
	return n
}

func (w *Writer) awaitRoom() {
	if w.waiting {
		return
	}
	w.waiting = true
	go func() {
		err := w.socket.AwaitRoom()
		w.lock.Lock()
		defer w.lock.FlushAndUnlock()
		w.waiting = false
		if err != nil { // The socket has been closed.
			return
		}
		n := w.write(w.backlog)
		if w.backlog = w.backlog[n:]; len(w.backlog) > 0 {
			w.awaitRoom()
		} else {
			w.backlog, w.drained = nil, true
		}
		w.onRoom()
	}()
}
