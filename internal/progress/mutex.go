//go:build !locktime

package progress

import "sync"

// mutex is a shard's lock. The build tag locktime swaps in one that times its holds.
type mutex = sync.Mutex
