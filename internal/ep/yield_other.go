//go:build !linux

package ep

import "runtime"

func yieldThread() { runtime.Gosched() }
