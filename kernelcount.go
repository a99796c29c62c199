package fabricnet

import (
	"sync/atomic"

	"github.com/fabricnet/fabricnet/internal/progress"
)

// byteCounts counts a kernel connection's bytes as its calls return. But a copy by
// sendfile or splice may last for days, so meanwhile the kernel is asked.
type byteCounts struct {
	read, written byteCount
	copies        atomic.Int32 // that are under way
}

type byteCount struct {
	returned atomic.Int64 // by calls
	shown    atomic.Int64 // It is ahead of that during a copy.
}

// kernelRead and kernelWritten total what all kernel connections have shown.
var kernelRead, kernelWritten atomic.Int64

// show raises the count to n, and total by as much.
func (b *byteCount) show(n int64, total *atomic.Int64) {
	for was := b.shown.Load(); was < n; was = b.shown.Load() {
		if b.shown.CompareAndSwap(was, n) {
			total.Add(n - was)
		}
	}
}

func (b *byteCounts) countRead(n int64) { b.read.show(b.read.returned.Add(n), &kernelRead) }

func (b *byteCounts) countWritten(n int64) { b.written.show(b.written.returned.Add(n), &kernelWritten) }

func (c *kernelConn) beginCopy() (end func()) {
	c.copies.Add(1)
	return func() { c.copies.Add(-1) }
}

// catchUp counts what the copies under way have moved so far.
func (c *kernelConn) catchUp() {
	if c.copies.Load() > 0 {
		read, written := leastMoved(c.TCPConn)
		c.read.show(read, &kernelRead)
		c.written.show(written, &kernelWritten)
	}
}

func (c *kernelConn) stats() Stats {
	c.catchUp()
	return Stats{BytesRead: c.read.shown.Load(), BytesWritten: c.written.shown.Load()}
}

// readKernelCounters first brings the counts of the open connections up to date.
func readKernelCounters(open []*connection) (c progress.Counters) {
	for _, each := range open {
		if socket, ok := each.t.(*kernelConn); ok {
			socket.catchUp()
		}
	}
	c[progress.BytesRead], c[progress.BytesWritten] = kernelRead.Load(), kernelWritten.Load()
	return c
}
