//go:build !linux

package host

// LockedMemory returns Unlimited, since no provider pins memory here.
func LockedMemory() int64 { return Unlimited }
