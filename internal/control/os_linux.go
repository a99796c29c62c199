package control

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/netutil"
	"github.com/fabricnet/fabricnet/internal/ofi/fd"
)

// OS is the [Network] that the process runs on.
type OS struct{}

// Bind implements [Network]. Package net cannot bind a socket now and connect it later.
func (OS) Bind(ip netip.Addr) (Socket, error) {
	family, addr := sockaddr(netip.AddrPortFrom(ip, 0))
	n, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	if err := unix.Bind(n, addr); err != nil {
		_ = unix.Close(n)
		return nil, os.NewSyscallError("bind", err)
	}
	s := newSocket(os.NewFile(uintptr(n), "control socket"))
	s.SetInbound()
	return s, nil
}

func sockaddr(addr netip.AddrPort) (family int, _ unix.Sockaddr) {
	ip, port := addr.Addr(), int(addr.Port())
	if ip.Is4() {
		return unix.AF_INET, &unix.SockaddrInet4{Addr: ip.As4(), Port: port}
	}
	zone, err := strconv.Atoi(cmp.Or(ip.Zone(), "0"))
	if err != nil {
		if link, err := net.InterfaceByName(ip.Zone()); err == nil { // Otherwise the kernel rejects the address.
			zone = link.Index
		}
	}
	return unix.AF_INET6, &unix.SockaddrInet6{Addr: ip.As16(), Port: port, ZoneId: uint32(zone)}
}

// Listen implements [Network].
func (OS) Listen(network string, addr netip.AddrPort) (net.Listener, error) {
	ln, err := (&net.ListenConfig{KeepAlive: -1}).Listen(netutil.Plain(context.Background()), network, addr.String())
	return ln, netutil.Cause(err)
}

// View implements [Network].
func (OS) View(c net.Conn) Socket { return newSocket(c.(file)) }

// Random implements [Network].
func (OS) Random() uint64 {
	var b [8]byte
	_, _ = rand.Read(b[:]) // It never fails.
	return binary.LittleEndian.Uint64(b[:])
}

// A file is what an *os.File and a *net.TCPConn have in common.
type file interface {
	syscall.Conn
	io.ReadCloser
	SetReadDeadline(time.Time) error
	SetWriteDeadline(time.Time) error
}

type socket struct {
	file
	raw syscall.RawConn
}

func newSocket(f file) *socket {
	raw, _ := f.SyscallConn() // It fails only for a nil file.
	return &socket{f, raw}
}

// with calls f with the descriptor, unless that has been closed.
func (s *socket) with(f func(n int)) { _ = s.raw.Control(func(n uintptr) { f(int(n)) }) }

func (s *socket) Port() (port uint16) {
	s.with(func(n int) {
		switch addr, _ := unix.Getsockname(n); addr := addr.(type) { // A bound socket has a name.
		case *unix.SockaddrInet4:
			port = uint16(addr.Port)
		case *unix.SockaddrInet6:
			port = uint16(addr.Port)
		}
	})
	return port
}

func (s *socket) Connect(ctx context.Context, remote netip.AddrPort) error {
	_, addr := sockaddr(remote)
	var errno error
	settled := func(n uintptr) bool { // A further call tells how the first has ended.
		errno = unix.Connect(int(n), addr)
		return errno != unix.EINPROGRESS && errno != unix.EALREADY && errno != unix.EINTR //nolint:errorlint // It is bare.
	}
	interrupted := make(chan error, 1)
	stop := context.AfterFunc(ctx, func() { interrupted <- s.SetWriteDeadline(time.Unix(1, 0)) })
	err := s.raw.Write(settled)
	if !stop() {
		<-interrupted
		_ = s.SetWriteDeadline(time.Time{})
		// A process that was held up finds its time over, and its socket connected all the same.
		if err != nil && (s.raw.Control(func(n uintptr) { settled(n) }) != nil || errno != nil) {
			return ctx.Err()
		}
		err = nil
	}
	return cmp.Or(err, os.NewSyscallError("connect", errno))
}

// set sets options that are all advice: the socket works without them too.
func (s *socket) set(linger bool, options ...[3]int) {
	// Probes keep an idle socket in a firewall's tables. Giving up is for each connection's own keepalive.
	options = append(options,
		[3]int{unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1}, [3]int{unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, 15},
		[3]int{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 3600}, [3]int{unix.IPPROTO_TCP, unix.TCP_KEEPCNT, 127})
	s.with(func(n int) {
		for _, o := range options {
			_ = unix.SetsockoptInt(n, o[0], o[1], o[2])
		}
		reset := unix.Linger{Onoff: 1}
		if linger {
			reset.Onoff = 0
		}
		_ = unix.SetsockoptLinger(n, unix.SOL_SOCKET, unix.SO_LINGER, &reset)
	})
}

func (s *socket) SetInbound() { s.set(false) }

// SetOutbound asks for the largest buffer at once, since the kernel grows it only while data
// moves, and a spill begins when none does. It leaves the kernel free to grow it further.
func (s *socket) SetOutbound() int {
	const wanted = 4 << 20
	s.set(true,
		[3]int{unix.IPPROTO_TCP, unix.TCP_NODELAY, 1}, [3]int{unix.IPPROTO_TCP, unix.TCP_NOTSENT_LOWAT, math.MaxInt32},
		[3]int{unix.SOL_SOCKET, unix.SO_SNDBUF, wanted}, [3]int{unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, wanted},
		[3]int{unix.SOL_SOCKET, unix.SO_BUF_LOCK, 0})
	return s.Room()
}

func (s *socket) RoundTrip() (d time.Duration) {
	s.with(func(n int) {
		if info, err := unix.GetsockoptTCPInfo(n, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			d = time.Duration(info.Rtt) * time.Microsecond
		}
	})
	return d
}

func (s *socket) Peek(p []byte) (n int, err error) {
	waitErr := s.raw.Read(func(fd uintptr) bool {
		n, _, err = unix.Recvfrom(int(fd), p, unix.MSG_PEEK)
		return err != unix.EAGAIN //nolint:errorlint // It is bare.
	})
	if err = cmp.Or(waitErr, err); err == nil && n == 0 {
		err = io.EOF
	}
	return max(n, 0), err
}

func (s *socket) WriteNow(p []byte) (written int, err error) {
	s.with(func(n int) { written, err = unix.Write(n, p) })
	if err == unix.EAGAIN { //nolint:errorlint // It is bare.
		return 0, nil
	}
	return written, err
}

func (s *socket) Room() (room int) {
	s.with(func(n int) { room = fd.Socket(n).Room() })
	return room
}

func (s *socket) AwaitRoom() error {
	return s.raw.Write(func(n uintptr) bool {
		// Asking also makes the kernel announce the change.
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(n), Events: unix.POLLOUT}}, 0)
		return ready > 0 || err != nil
	})
}

func (s *socket) Silence() (silence time.Duration, ok bool) {
	s.with(func(n int) { silence, ok = fd.Socket(n).Silence() })
	return silence, ok
}
