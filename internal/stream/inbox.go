package stream

import (
	"slices"

	"github.com/fabricnet/fabricnet/internal/budget"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/ring"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// An inbox is the bytes that wait to be read. It charges the quota for those beyond the floor.
type inbox struct {
	queue  queue
	out    int // unread bytes that a reader has taken out for the moment
	quota  *budget.Quota
	charge int

	// Registered memory must not sit behind a slow reader, so the bytes up to mark are to be read by reviewAt.
	reviewAt progress.Time // It is zero while nothing is watched.
	mark     uint64
	read     uint64
	evicting bool // A goroutine is moving the loans to ordinary memory.
}

func (b *inbox) len() int { return b.queue.len }

func (b *inbox) settle() {
	owed := (max(b.queue.len+b.out-wire.Floor, 0) + chunkSize - 1) / chunkSize * chunkSize
	if owed != b.charge {
		b.quota.Charge(owed - b.charge)
		b.charge = owed
	}
}

// add appends a payload, and reports whether it has kept the loan that holds that, which may be nil.
func (b *inbox) add(payload []byte, loan *ring.Buf) (kept bool) {
	if kept = loan != nil && b.queue.loaned < maxLoaned; kept {
		b.queue.push(segment{data: slices.Clip(payload), loan: loan})
	} else {
		b.queue.write(payload)
	}
	b.settle()
	return kept
}

// firstLen returns the size of the first segment.
func (b *inbox) firstLen() int { return len(b.queue.segments.At(0).data) }

func (b *inbox) copyTo(p []byte) int {
	n := b.queue.read(p)
	b.read += uint64(n)
	b.settle()
	return n
}

// widen makes the first segment longer than n, as the inbox is. It doubles that, which bounds the copying.
func (b *inbox) widen(n int) {
	if b.firstLen() <= n {
		data := make([]byte, min(b.len(), 2*n))
		b.queue.read(data)
		b.queue.pushFront(segment{data: data})
	}
}

// takeOut returns the first segment, which is the caller's alone until putBack.
func (b *inbox) takeOut() segment {
	seg := b.queue.pop()
	b.out = len(seg.data)
	return seg
}

// putBack returns what is left of a segment after n bytes.
func (b *inbox) putBack(seg segment, n int) {
	b.out, b.read = 0, b.read+uint64(n)
	if seg.data = seg.data[n:]; len(seg.data) == 0 {
		seg.release()
	} else {
		b.queue.pushFront(seg)
	}
	b.settle()
}

// clear returns how many bytes it has dropped.
func (b *inbox) clear() int {
	n := b.queue.len
	b.queue.clear()
	b.settle()
	return n
}

// needsWatch reports whether it has loans that nothing watches.
func (b *inbox) needsWatch() bool { return b.reviewAt == 0 && b.queue.loaned > 0 }

func (b *inbox) watch(now progress.Time) {
	b.reviewAt, b.mark = now+loanPeriod, b.read+uint64(b.queue.len)
}

// review ends the watch, and reports whether bytes that waited at its start are still there.
func (b *inbox) review() (stale bool) {
	b.reviewAt = 0
	return b.read < b.mark
}

// beginEviction reports whether the caller is to call evictSome until that reports false.
func (b *inbox) beginEviction() bool {
	begin := !b.evicting && b.queue.loaned > 0
	b.evicting = b.evicting || begin
	return begin
}

func (b *inbox) evictSome() (more bool) {
	b.queue.evict(evictStep)
	b.evicting = b.queue.loaned > 0
	return b.evicting
}
