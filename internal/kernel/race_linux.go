package kernel

import (
	"syscall"

	"golang.org/x/sys/unix"
)

// holdHandshake keeps a socket that is about to connect from sending the handshake's last segment until release
// is called, or for 200 ms. Closing it before that resets it, so the server has nothing to accept.
// A socket that refuses these options races as those of package net do.
func holdHandshake(c syscall.RawConn) (release func(syscall.Conn)) {
	linger := new(unix.Linger)
	_ = c.Control(func(fd uintptr) {
		if programs, err := unix.GetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER); err == nil {
			linger = programs
		}
		_ = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1})
		_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0)
	})
	return func(socket syscall.Conn) {
		withFD(socket, func(fd int) {
			_ = unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, linger)
			_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_QUICKACK, 1)
		})
	}
}
