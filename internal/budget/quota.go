package budget

import "sync/atomic"

// leastBuffered keeps a small limit on registered memory from starving every connection.
const leastBuffered = 16 << 20

// A Quota bounds the ordinary memory that all streams have for one purpose, as
// tcp_mem does. It takes no lock, so streams that ask at once may overdraw it a little.
type Quota struct {
	limit    *limit
	quarters int64 // its part of the limit
	used     atomic.Int64
	onEase   func()
}

func (q *Quota) init(limit *limit, quarters int64) { q.limit, q.quarters = limit, quarters }

// OnEase has f called, under any lock, whenever more may be free. It comes before the quota's first use.
func (q *Quota) OnEase(f func()) { q.onEase = f }

// A Need is how many quarters of a quota may be in use when a stream gets more.
// The needier have room left when the others have none.
type Need int64

// These are the needs of a stream.
const (
	Unasked Need = 2 // It is new, and may never use the room.
	Unread  Need = 3 // Its peer waits for room, but its reader is behind.
	Flowing Need = 4 // Its bytes are moving.
)

func (q *Quota) free(need Need) int64 {
	return max(q.limit.get(), leastBuffered)/16*q.quarters*int64(need) - q.used.Load()
}

// Claim charges n bytes if all of them are free, and reports whether they were.
func (q *Quota) Claim(n int, need Need) bool {
	if q.free(need) < int64(n) {
		return false
	}
	q.Charge(n)
	return true
}

// Share returns the most that a stream should hold, given what it holds. It is an
// eighth of what the others leave, so streams that keep asking end up with equal parts.
func (q *Quota) Share(held int, need Need) int {
	const most = 1 << 30
	return int(min(max(q.free(need)/8+int64(held/8), 0), most))
}

// Charge counts n more bytes, or fewer if n is negative.
func (q *Quota) Charge(n int) {
	q.used.Add(int64(n))
	if n < 0 {
		q.ease()
	}
}

func (q *Quota) ease() {
	if q.onEase != nil {
		q.onEase()
	}
}

// Used returns the bytes that are charged.
func (q *Quota) Used() int64 { return q.used.Load() }
