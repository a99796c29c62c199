// Package control has an endpoint's control sockets: TCP connections beside the fabric, which the
// kernel goes on serving when the process is paused or gone.
//
// They go to the listener's own TCP port, so that firewalls and redirects apply to the fabric too. A
// listener's [Door] tells them from plain clients. A [Writer] and a [Reader] then carry what the fabric cannot take at once.
package control

import (
	"context"
	"net"
	"net/netip"
	"time"
)

// A Lock guards a [Reader] or a [Writer], and whoever they call. That may leave work, which FlushAndUnlock does.
type Lock interface {
	Lock()
	FlushAndUnlock()
}

// A Network makes sockets. The simulation has its own.
type Network interface {
	// Bind returns a socket with a port of its own, in the calling thread's network namespace.
	// It is set up as by SetInbound.
	Bind(netip.Addr) (Socket, error)
	Listen(network string, addr netip.AddrPort) (net.Listener, error)
	// View returns an accepted connection as a Socket. Closing either closes both.
	View(net.Conn) Socket
	// Random returns a number that nobody can guess.
	Random() uint64
}

// A Socket is a TCP socket. Only Connect, Peek, Read, AwaitRoom and Close may wait.
type Socket interface {
	Port() uint16
	Connect(context.Context, netip.AddrPort) error
	// SetInbound makes Close a reset, which leaves no port in TIME_WAIT.
	SetInbound()
	// SetOutbound has the kernel deliver what was written after Close, and returns about how much it will hold.
	SetOutbound() (capacity int)

	// RoundTrip returns what the kernel has measured, which no busy process inflates.
	RoundTrip() time.Duration

	// Peek is Read that leaves the bytes where they are.
	Peek([]byte) (int, error)
	Read([]byte) (int, error)
	SetReadDeadline(time.Time) error

	// WriteNow writes as much as the kernel takes.
	WriteNow([]byte) (int, error)
	// Room returns what WriteNow would take, less a reserve for short notices.
	Room() int
	// AwaitRoom waits until a good part of the buffer is free, or the socket has failed.
	AwaitRoom() error

	// Silence has the kernel probe the peer, and returns how long ago it last got an answer.
	Silence() (time.Duration, bool)
	Close() error
}

// Reset closes sockets that carry nothing of value.
func Reset(sockets ...Socket) {
	for _, s := range sockets {
		if s != nil {
			s.SetInbound()
			_ = s.Close() // Nobody is left to tell.
		}
	}
}
