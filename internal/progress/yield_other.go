//go:build !linux

package progress

import "runtime"

// YieldThread lets another goroutine run.
func YieldThread() { runtime.Gosched() }
