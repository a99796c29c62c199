//go:build !linux

package kernel

import "syscall"

// holdHandshake does nothing, so the dials race as those of package net do.
func holdHandshake(syscall.RawConn) (release func(syscall.Conn)) { return func(syscall.Conn) {} }
