//go:build !linux

package shm

// OS is never used on this system, where the provider's Check fails.
type OS struct{ System }
