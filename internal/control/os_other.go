//go:build !linux

package control

// OS is never used on this system, where every fabric's Check fails.
type OS struct{ Network }
