// Package copier copies into memory that another process reads where it lies.
package copier

import (
	"sync/atomic"
	"time"
)

const (
	// Copies below timedCopy are too short to time, and below uncachedCopy to gain from bypassing the cache.
	timedCopy, uncachedCopy = 16 << 10, 2 << 10

	// A copy is slow if it moves fewer than slowRate bytes a microsecond. After
	// slowRun of those in a row, the next uncachedRun bytes bypass the cache.
	slowRate    = 6000
	slowRun     = 3
	uncachedRun = 64 << 20
)

// A Copier fills buffers that a process on another processor reads.
//
// An ordinary store first takes its line from the cache of whoever read it last.
// Between cores that share a cache, that is three times as fast as going through
// memory, and between others ten times slower. The kernel may move either process
// at any time, so a Copier times its copies. It needs no serializing.
type Copier struct {
	slow     atomic.Int32 // copies in a row
	uncached atomic.Int64 // bytes that are still to bypass the cache
}

// Copy is the built-in copy. So is that of a nil Copier.
func (c *Copier) Copy(dst, src []byte) int {
	n := min(len(dst), len(src))
	switch {
	case c == nil || n < uncachedCopy:
	case c.bypasses(n):
		return copyPastCache(dst, src)
	case n >= timedCopy:
		start := time.Now()
		copy(dst, src)
		c.note(n, time.Since(start))
		return n
	}
	return copy(dst, src)
}

// bypasses reports whether the next n bytes are to bypass the cache.
func (c *Copier) bypasses(n int) bool { return c.uncached.Load() > 0 && c.uncached.Add(-int64(n)) > 0 }

// note takes the time of an ordinary copy.
func (c *Copier) note(n int, took time.Duration) {
	switch {
	case took < time.Duration(n)*time.Microsecond/slowRate:
		c.slow.Store(0)
	case c.slow.Add(1) >= slowRun:
		c.slow.Store(0)
		c.uncached.Store(uncachedRun)
	}
}
