package rdm

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fabricnet/fabricnet/internal/netutil"
)

// The control sockets of shm are Unix sockets with abstract names, which
// vanish with their process and belong to a network namespace, as ports do.
// Anyone can take any such name, so each end asks the kernel who the other is,
// and a listener that finds its name taken adds a suffix that nobody can guess.

const namePrefix = "@fabricnet/"

// anyFamily stands for a dual-stack wildcard in a socket's name.
var anyFamily netip.Addr

func socketName(ip netip.Addr, port uint16) string {
	host := "*"
	if ip != anyFamily {
		host = ip.WithZone("").String()
	}
	return fmt.Sprintf("%s%d/%s/%d", namePrefix, os.Geteuid(), host, port)
}

// servers returns the listening addresses that would serve ip, nearest first.
func servers(ip netip.Addr) []netip.Addr {
	if ip.Is4() {
		return []netip.Addr{ip, netip.IPv4Unspecified(), anyFamily}
	}
	return []netip.Addr{ip, netip.IPv6Unspecified(), anyFamily}
}

// rivals returns the listening addresses that TCP would not let share a port with ip.
func (m sharedMemory) rivals(ip netip.Addr) []netip.Addr {
	if ip != anyFamily && !ip.IsUnspecified() {
		return servers(ip)
	}
	all := []netip.Addr{anyFamily}
	for _, other := range append(m.providers.HostAddrs(), netip.IPv4Unspecified(), netip.IPv6Unspecified()) {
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
		err = try(uint16(first + (start+i)%count))
		if !errors.Is(err, syscall.EADDRINUSE) {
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

func sameProcess(c net.Conn) bool {
	cred := peerOf(c)
	return cred != nil && int(cred.Pid) == os.Getpid()
}

// suffixed holds the names with a suffix that the kernel listed last. That list
// has every Unix socket of the host, and a refused dial is too common to read it.
var suffixed suffixList

// trustPerSocket is how long the list is kept, for each socket in it. Reading it
// then takes about a hundredth of the time at most, however long it is.
const trustPerSocket = 150 * time.Microsecond

type suffixList struct {
	mu      sync.Mutex
	names   []string
	expires time.Time
}

// get reads the kernel's list again if it has expired, or if fresh is set.
func (l *suffixList) get(fresh bool) []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !fresh && time.Now().Before(l.expires) {
		return l.names
	}
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return l.names // Without it, no others can be found.
	}
	l.names, l.expires = nil, time.Now()
	for line := range bytes.Lines(table) {
		l.expires = l.expires.Add(trustPerSocket)
		if i := bytes.Index(line, []byte(" "+namePrefix)); i >= 0 && bytes.Contains(line[i:], []byte("#")) {
			l.names = append(l.names, string(bytes.TrimSpace(line[i:])))
		}
	}
	return l.names
}

// candidates yields the names that a listener on one of ips and port may have.
// Those with a suffix come last, and from a new list if fresh reports true by then.
func candidates(ips []netip.Addr, port uint16, fresh func() bool) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, ip := range ips {
			if !yield(socketName(ip, port)) {
				return
			}
		}
		names := suffixed.get(fresh())
		for _, ip := range ips {
			prefix := socketName(ip, port) + "#"
			for _, name := range names {
				if strings.HasPrefix(name, prefix) && !yield(name) {
					return
				}
			}
		}
	}
}

// errSquatted says that another user listens on a name.
var errSquatted = fmt.Errorf("another user has the name: %w", syscall.ECONNREFUSED)

// connectUnix connects to a listener of this user's. It never blocks.
func connectUnix(from *net.UnixAddr, name string) (net.Conn, error) {
	c, err := net.DialUnix("unix", from, &net.UnixAddr{Name: name})
	if err != nil {
		return nil, netutil.Cause(err)
	}
	if !sameUser(c) {
		_ = c.Close()
		return nil, errSquatted
	}
	return c, nil
}

// dial names its own socket after a port too, so that no two connections
// on the host have the same addresses.
func (m sharedMemory) dial(_ context.Context, local, remote netip.AddrPort) (*control, error) {
	cs := &control{remote: remote}
	ip := local.Addr()
	if !ip.IsValid() || ip.IsUnspecified() {
		ip = remote.Addr()
	} else if !m.providers.IsLocal(ip) {
		return nil, os.NewSyscallError("bind", syscall.EADDRNOTAVAIL)
	}
	why := fmt.Errorf("%w (no listener of this user's has shm on that port)", os.NewSyscallError("connect", syscall.ECONNREFUSED))
	taken := false // A name that somebody else holds is why a listener has a suffix.
	for name := range candidates(servers(remote.Addr()), remote.Port(), func() bool { return taken }) {
		err := eachPort(local.Port(), func(port uint16) (err error) {
			cs.local = netip.AddrPortFrom(ip, port)
			cs.Conn, err = connectUnix(&net.UnixAddr{Name: socketName(ip, port) + ">" + remote.String()}, name)
			return err
		})
		if err == nil {
			return cs, nil
		}
		if !errors.Is(err, syscall.ECONNREFUSED) {
			why = err
		}
		taken = taken || errors.Is(err, errSquatted) || errors.Is(err, syscall.EAGAIN)
	}
	return nil, why
}

// answers reports whether a listener of this user's has the name.
func answers(name string) bool {
	c, err := connectUnix(nil, name)
	if err == nil {
		_ = c.Close()
	}
	return err == nil
}

func (sharedMemory) accept(c net.Conn) *control {
	if !sameUser(c) {
		return nil
	}
	return &control{Conn: c}
}

func (m sharedMemory) listen(network string, addr netip.AddrPort) (ln net.Listener, bound netip.AddrPort, err error) {
	ip, shown := addr.Addr(), addr.Addr()
	if ip.IsUnspecified() && network == "tcp" {
		ip, shown = anyFamily, netip.IPv6Unspecified()
	}
	others := m.rivals(ip)
	err = eachPort(addr.Port(), func(port uint16) error {
		bound = netip.AddrPortFrom(shown, port)
		name := socketName(ip, port)
		// The name comes first, so that of two listeners at once, one sees the other.
		ln, err = net.Listen("unix", name)
		if errors.Is(err, syscall.EADDRINUSE) && !answers(name) {
			name += "#" + crand.Text()
			ln, err = net.Listen("unix", name)
		}
		if err != nil {
			return netutil.Cause(err)
		}
		for other := range candidates(others, port, func() bool { return true }) {
			if other != name && answers(other) {
				_ = ln.Close()
				return os.NewSyscallError("bind", syscall.EADDRINUSE)
			}
		}
		return nil
	})
	return ln, bound, err
}
