package stream

import (
	"sync"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// A chunk is ordinary memory for bytes that wait.
type chunk [16 << 10]byte

var chunks = sync.Pool{New: func() any { return new(chunk) }}

// A segment is a run of bytes, in a chunk or in a receive buffer on loan.
type segment struct {
	data  []byte
	chunk *chunk
	loan  *ring.Buf
}

// release needs the shard's lock.
func (s segment) release() {
	if s.loan != nil {
		s.loan.Release()
	} else {
		chunks.Put(s.chunk)
	}
}

// A queue is bytes in order. Empty, it holds no memory.
type queue struct {
	segments ring.Ring[segment]
	len      int
	loaned   int // bytes of registered memory among the segments
}

// write appends a copy of p.
func (q *queue) write(p []byte) {
	q.len += len(p)
	for len(p) > 0 {
		var last *segment
		if n := q.segments.Len(); n > 0 {
			last = q.segments.At(n - 1)
		}
		if last == nil || last.chunk == nil || len(last.data) == cap(last.data) {
			c := chunks.Get().(*chunk)
			q.segments.Push(segment{data: c[:0], chunk: c})
			continue
		}
		n := min(len(p), cap(last.data)-len(last.data))
		last.data, p = append(last.data, p[:n]...), p[n:]
	}
}

// push appends s, and takes charge of its memory.
func (q *queue) push(s segment) {
	q.segments.Push(s)
	q.count(s, 1)
}

// pop removes the first segment. The caller must release it or push it back.
func (q *queue) pop() segment {
	s := q.segments.Pop()
	q.count(s, -1)
	return s
}

func (q *queue) pushFront(s segment) {
	q.segments.PushFront(s)
	q.count(s, 1)
}

func (q *queue) count(s segment, sign int) {
	q.len += sign * len(s.data)
	if s.loan != nil {
		q.loaned += sign * len(s.loan.Bytes)
	}
}

// read moves bytes from the front into p.
func (q *queue) read(p []byte) (n int) {
	for n < len(p) && q.len > 0 {
		first := q.segments.At(0)
		m := copy(p[n:], first.data)
		first.data, q.len, n = first.data[m:], q.len-m, n+m
		if len(first.data) == 0 {
			q.pop().release()
		}
	}
	return n
}

// spill moves the bytes that are on loan to ordinary memory.
func (q *queue) spill() {
	if q.loaned == 0 {
		return
	}
	var spilled queue
	for q.segments.Len() > 0 {
		if s := q.pop(); s.loan == nil {
			spilled.push(s)
		} else {
			spilled.write(s.data)
			s.release()
		}
	}
	*q = spilled
}

func (q *queue) clear() {
	for q.segments.Len() > 0 {
		q.pop().release()
	}
}
