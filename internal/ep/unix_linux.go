package ep

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// The side connections of shm are Unix sockets with abstract names, which
// vanish with their process and belong to a network namespace, as ports do.
// Anyone can take any such name, so each end asks the kernel who the other is.

// anyFamily stands for a dual-stack wildcard in a socket's name.
var anyFamily netip.Addr

func socketName(ip netip.Addr, port uint16) string {
	host := "*"
	if ip != anyFamily {
		host = ip.WithZone("").String()
	}
	return fmt.Sprintf("@fabricnet/%d/%s/%d", os.Geteuid(), host, port)
}

// servers returns the listening addresses that would serve ip, nearest first.
func servers(ip netip.Addr) []netip.Addr {
	if ip.Is4() {
		return []netip.Addr{ip, netip.IPv4Unspecified(), anyFamily}
	}
	return []netip.Addr{ip, netip.IPv6Unspecified(), anyFamily}
}

// rivals returns the listening addresses that TCP would not let share a port with ip.
func rivals(ip netip.Addr) []netip.Addr {
	if ip != anyFamily && !ip.IsUnspecified() {
		return servers(ip)
	}
	all := []netip.Addr{anyFamily}
	for _, other := range append(hostAddrs(), netip.IPv4Unspecified(), netip.IPv6Unspecified()) {
		if ip == anyFamily || ip.Is4() == other.Is4() {
			all = append(all, other)
		}
	}
	return all
}

// eachPort calls try with port or, if that is 0, with ephemeral ports until
// one is not in use.
func eachPort(port uint16, try func(uint16) error) (err error) {
	if port != 0 {
		return try(port)
	}
	const first, count = 32768, 28232
	start := rand.IntN(count)
	for i := range count {
		if err = try(uint16(first + (start+i)%count)); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	return err
}

// peerOf returns nil if the kernel does not say.
func peerOf(c net.Conn) (cred *unix.Ucred) {
	if raw, err := c.(*net.UnixConn).SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { cred, _ = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED) })
	}
	return cred
}

func sameUser(c net.Conn) bool {
	cred := peerOf(c)
	return cred != nil && int(cred.Uid) == os.Geteuid()
}

func (sc *side) sameProcess() bool {
	cred := peerOf(sc.Conn)
	return cred != nil && int(cred.Pid) == os.Getpid()
}

func errSquatter(name string) error {
	return unavailablef("another user holds the socket %s: list a further provider, or use another port", name)
}

// connectUnix connects to a listener of this user's. It never blocks.
func connectUnix(from *net.UnixAddr, name string) (net.Conn, error) {
	c, err := net.DialUnix("unix", from, &net.UnixAddr{Name: name})
	if err != nil {
		return nil, withoutOp(err)
	}
	if !sameUser(c) {
		_ = c.Close()
		return nil, errSquatter(name)
	}
	return c, nil
}

// dialUnix names its own socket after a port too, so that no two connections
// on the host have the same addresses.
func dialUnix(_ context.Context, local, remote netip.AddrPort) (*side, error) {
	sc := &side{remote: remote}
	ip := local.Addr()
	if !ip.IsValid() || ip.IsUnspecified() {
		ip = remote.Addr()
	} else if !isLocal(ip) {
		return nil, os.NewSyscallError("bind", syscall.EADDRNOTAVAIL)
	}
	why := fmt.Errorf("%w (no listener of this user's has shm on that port)", os.NewSyscallError("connect", syscall.ECONNREFUSED))
	for _, server := range servers(remote.Addr()) {
		err := eachPort(local.Port(), func(port uint16) (err error) {
			sc.local = netip.AddrPortFrom(ip, port)
			from := &net.UnixAddr{Name: socketName(ip, port) + ">" + remote.String()}
			sc.Conn, err = connectUnix(from, socketName(server, remote.Port()))
			return err
		})
		if err == nil {
			return sc, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			why = err
		}
	}
	return nil, why
}

func listenUnix(network string, addr netip.AddrPort) (ln net.Listener, bound netip.AddrPort, err error) {
	ip, shown := addr.Addr(), addr.Addr()
	if ip.IsUnspecified() && network == "tcp" {
		ip, shown = anyFamily, netip.IPv6Unspecified()
	}
	others := rivals(ip)
	err = eachPort(addr.Port(), func(port uint16) error {
		for _, other := range others {
			if c, err := connectUnix(nil, socketName(other, port)); err == nil {
				_ = c.Close()
				return os.NewSyscallError("bind", syscall.EADDRINUSE)
			}
		}
		name := socketName(ip, port)
		ln, err = net.Listen("unix", name)
		if bound = netip.AddrPortFrom(shown, port); errors.Is(err, syscall.EADDRINUSE) && addr.Port() != 0 {
			return errSquatter(name) // No listener of ours answered there.
		}
		return withoutOp(err)
	})
	return ln, bound, err
}
