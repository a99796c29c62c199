package kernel

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"

	"github.com/fabricnet/fabricnet/internal/control"
	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/transport"
)

// Sockets makes TCP sockets. The simulation has its own.
type Sockets interface {
	Dial(ctx context.Context, d *net.Dialer, remote netip.AddrPort) (Socket, error)
	// Listen returns a listener whose connections are Sockets.
	Listen(ctx context.Context, lc *net.ListenConfig, network string, addr netip.AddrPort) (net.Listener, error)
}

// A Socket is what this package uses of a [net.TCPConn].
type Socket interface {
	net.Conn
	transport.Settings
	io.ReaderFrom
	syscall.Conn
	CloseRead() error
	CloseWrite() error
}

// A suspect is a socket that may yet turn out to be a control socket.
type suspect struct {
	Socket
	isControl control.Suspicion
}

func (s suspect) Read(p []byte) (int, error) {
	if len(p) > 0 && s.isControl() {
		return 0, os.NewSyscallError("read", syscall.ECONNRESET)
	}
	return s.Socket.Read(p)
}

// PackageNet is the [Sockets] of the running process.
type PackageNet struct{}

// Dial implements [Sockets].
func (PackageNet) Dial(ctx context.Context, d *net.Dialer, remote netip.AddrPort) (Socket, error) {
	c, err := d.DialContext(netutil.Plain(ctx), "tcp", remote.String())
	if err != nil {
		return nil, err
	}
	return c.(*net.TCPConn), nil
}

// Listen implements [Sockets].
func (PackageNet) Listen(ctx context.Context, lc *net.ListenConfig, network string, addr netip.AddrPort) (net.Listener, error) {
	return lc.Listen(netutil.Plain(ctx), network, addr.String())
}
