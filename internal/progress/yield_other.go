//go:build !linux

package progress

import "runtime"

// yieldThread lets another goroutine run.
func yieldThread() { runtime.Gosched() }
