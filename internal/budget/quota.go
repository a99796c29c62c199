package budget

import "sync/atomic"

// leastBuffered keeps a small limit on registered memory from starving every connection.
const leastBuffered = 16 << 20

// A Quota bounds the ordinary memory that all streams have, as tcp_mem does. It takes
// no lock, so those who ask at once may overdraw it a little.
type Quota struct {
	limit *limit
	used  atomic.Int64
}

// A Need is how many quarters of a quota may be in use when somebody gets more.
// The needier have room left when the others have none.
type Need int64

// These are the needs.
const (
	Spare   Need = 1 // An endpoint would take a burst while this process is paused.
	Unasked Need = 2 // An endpoint would take a short write then.
	Unread  Need = 3 // A stream's reader is behind.
	Flowing Need = 4 // Bytes are moving.
)

// Share returns the most that one should hold, given what it holds. It is an eighth
// of what the others leave, so those who keep asking end up with equal parts.
func (q *Quota) Share(held int, need Need) int {
	const most = 1 << 30
	free := max(q.limit.get(), leastBuffered)/4*int64(need) - q.used.Load()
	return int(min(max(free/8+int64(held/8), 0), most))
}

// Charge counts n more bytes, or fewer if n is negative.
func (q *Quota) Charge(n int) { q.used.Add(int64(n)) }

// Used returns the bytes that are charged.
func (q *Quota) Used() int64 { return q.used.Load() }
