// Package budget bounds a host's memory: what is registered with providers, and
// what waits to be read.
package budget

// A Budget is one host's limit on memory, and the accounts that share it.
// Any goroutine may use them.
type Budget struct {
	// Registered counts the memory of all pools.
	Registered Ledger
	// Buffered counts the bytes that wait in ordinary memory, and those that peers have been allowed to send.
	Buffered Quota

	limit limit
}

// New returns a budget with the limit that the environment sets.
func New(locks MemoryLocks) *Budget {
	b := new(Budget)
	b.Registered.init(&b.limit, locks)
	b.Buffered.limit = &b.limit
	return b
}

// Limit returns the most bytes that may be registered.
func (b *Budget) Limit() int64 { return b.limit.get() }

// SetLimit sets that limit unless bytes is negative, and returns the previous one.
func (b *Budget) SetLimit(bytes int64) int64 {
	if bytes < 0 {
		return b.Limit()
	}
	return b.limit.swap(bytes)
}

// Check returns an error if the limit comes from a variable that makes no
// sense. No memory can be registered then.
func (b *Budget) Check() error { return b.limit.check() }
