//go:build unix

package host

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the user and system time that the process has used.
func CPUTime() time.Duration {
	var use unix.Rusage
	_ = unix.Getrusage(unix.RUSAGE_SELF, &use) // It fails only for bad arguments.
	return time.Duration(use.Utime.Nano() + use.Stime.Nano())
}

// IsTerminal reports whether f is a terminal.
func IsTerminal(f *os.File) bool {
	_, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	return err == nil
}

// Kernel returns the operating system's name and release.
func Kernel() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for bad arguments.
	return unix.ByteSliceToString(name.Sysname[:]) + " " + unix.ByteSliceToString(name.Release[:])
}
