package kernel

import (
	"sync"
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/transport"
)

// traffic totals the bytes of a host's sockets.
type traffic struct {
	read, written atomic.Int64
	copying       sync.Map // The keys are the *copyUnderWay of all sockets.
}

// A copyUnderWay is a sendfile or a splice. It may last for days, and returns its count only at the end.
type copyUnderWay struct{ meter *meter }

func (t *traffic) totals() (read, written int64) {
	for key := range t.copying.Range {
		key.(*copyUnderWay).meter.catchUp()
	}
	return t.read.Load(), t.written.Load()
}

// A meter counts one socket's bytes as its calls return, and asks the kernel during a copy.
type meter struct {
	socket        Socket
	total         *traffic
	read, written byteCount
	copies        atomic.Int32 // that are under way
}

type byteCount struct {
	returned atomic.Int64 // by calls
	shown    atomic.Int64 // which is ahead of that during a copy
}

// show raises the count to n, and total by as much.
func (b *byteCount) show(n int64, total *atomic.Int64) {
	for was := b.shown.Load(); was < n; was = b.shown.Load() {
		if b.shown.CompareAndSwap(was, n) {
			total.Add(n - was)
		}
	}
}

func (m *meter) addRead(n int64)    { m.read.show(m.read.returned.Add(n), &m.total.read) }
func (m *meter) addWritten(n int64) { m.written.show(m.written.returned.Add(n), &m.total.written) }

func (m *meter) beginCopy() (end func()) {
	key := &copyUnderWay{m}
	m.copies.Add(1)
	m.total.copying.Store(key, nil)
	return func() {
		m.total.copying.Delete(key)
		m.copies.Add(-1)
	}
}

// catchUp counts what the copies under way have moved so far.
func (m *meter) catchUp() {
	if m.copies.Load() > 0 {
		read, written := leastMoved(m.socket)
		m.read.show(read, &m.total.read)
		m.written.show(written, &m.total.written)
	}
}

func (m *meter) stats() transport.Stats {
	m.catchUp()
	return transport.Stats{BytesRead: m.read.shown.Load(), BytesWritten: m.written.shown.Load()}
}
