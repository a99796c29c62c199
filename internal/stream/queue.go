package stream

import (
	"bytes"
	"sync"

	"github.com/fabricnet/fabricnet/internal/ring"
)

// A chunk is ordinary memory for bytes that wait.
type chunk struct{ bytes []byte }

var chunks, smallChunks = chunkPool(chunkSize), chunkPool(smallChunk)

func chunkPool(size int) *sync.Pool {
	return &sync.Pool{New: func() any { return &chunk{make([]byte, size)} }}
}

func poolFor(size int) *sync.Pool {
	if size < chunkSize {
		return smallChunks
	}
	return chunks
}

// A segment is a run of bytes, in a chunk, in registered memory on loan, or in
// memory of its own. Later bytes may use up the capacity of data.
type segment struct {
	data  []byte
	chunk *chunk
	loan  *ring.Buf
}

// release needs the shard's lock.
func (s segment) release() {
	if s.loan != nil {
		s.loan.Release()
	} else if s.chunk != nil {
		poolFor(len(s.chunk.bytes)).Put(s.chunk)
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
	for p = q.topUp(p); len(p) > 0; p = q.topUp(p) {
		c := poolFor(q.len + len(p)).Get().(*chunk)
		q.segments.Push(segment{data: c.bytes[:0], chunk: c})
	}
}

// topUp copies as much of p as the last segment has room for, and returns the rest.
func (q *queue) topUp(p []byte) []byte {
	if q.segments.Len() == 0 {
		return p
	}
	last := q.segments.At(q.segments.Len() - 1)
	n := copy(last.data[len(last.data):cap(last.data)], p)
	last.data = last.data[:len(last.data)+n]
	q.len += n
	return p[n:]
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
		m := copy(p[n:], q.segments.At(0).data)
		q.discard(m)
		n += m
	}
	return n
}

// discard drops the first n bytes.
func (q *queue) discard(n int) {
	for n > 0 {
		first := q.segments.At(0)
		m := min(n, len(first.data))
		first.data, q.len, n = first.data[m:], q.len-m, n-m
		if len(first.data) == 0 {
			q.pop().release()
		}
	}
}

func (q *queue) clear() {
	for q.segments.Len() > 0 {
		q.pop().release()
	}
}

// evict moves segments that are on loan to ordinary memory, until it has
// copied limit bytes or none is left.
func (q *queue) evict(limit int) {
	for i := 0; q.loaned > 0 && limit > 0; i++ {
		if s := q.segments.At(i); s.loan != nil {
			q.loaned, limit = q.loaned-len(s.loan.Bytes), limit-len(s.data)
			data := bytes.Clone(s.data)
			s.release()
			*s = segment{data: data}
		}
	}
}
