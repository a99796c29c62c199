package provider

import (
	"bytes"
	"errors"
	"io/fs"
	"net"
	"net/netip"
	"os"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/rdmaport"
)

// A System is what providers ask of libfabric and of the operating system. The simulation has its own.
type System interface {
	// Usable returns why the caller can use no provider that needs libfabric, or none that does
	// without. It costs next to nothing.
	Usable(libfabric bool) error
	// CheckDevices returns why verbs cannot work, if that is plain without loading libfabric.
	CheckDevices() error
	// CheckDescriptors returns an error if too few descriptors are free for a provider to start.
	CheckDescriptors() error
	// Load opens libfabric, once.
	Load() (ofi.Library, error)

	// Sysfs returns what is mounted at /sys.
	Sysfs() fs.FS
	// BindsOnlyIPv6 reports whether the IPv6 wildcard turns IPv4 clients away by default.
	BindsOnlyIPv6() bool
	// Source returns the address from which the kernel would reach remote. local may be unset.
	Source(local netip.Addr, remote netip.AddrPort) (netip.Addr, error)
	// Prefixes lists the addresses of the host's interfaces.
	Prefixes() []netip.Prefix
	// SocketDir returns the directory through which shm reaches other network namespaces, or "".
	SocketDir() string
	// ForeignNamespace names the calling thread's network namespace, unless it is that
	// of the rest of the process. An address may then mean another host to this
	// thread, so no other goroutine can connect in its place.
	ForeignNamespace() string

	// Woken follows a wait that several goroutines may leave at once. The simulation spaces them
	// out there, since Go would fire the timers that they go on to set in a random order.
	Woken()
}

// OS is the [System] that the process runs on. The zero value is ready to use.
type OS struct {
	findHome      sync.Once
	homeNamespace string
}

var errInBubble = errors.New("a fabric cannot be used inside a testing/synctest bubble, " +
	"since its connections share goroutines and timers with the rest of the process")

// Usable implements [System].
func (*OS) Usable(libfabric bool) error {
	// Only in a bubble does the time lack the monotonic reading, which Round strips.
	if now := time.Now(); now == now.Round(0) { //nolint:staticcheck // Equal would ignore that reading.
		return errInBubble
	}
	if libfabric {
		return ofi.CheckBuild()
	}
	if runtime.GOOS != "linux" {
		return errors.New("shared memory is supported on Linux only, and not on " + runtime.GOOS)
	}
	return nil
}

// CheckDevices implements [System]. It also keeps libfabric from listing the adapters while
// every link is down, since that would then miss them for the life of the process.
func (s *OS) CheckDevices() error {
	// Short of descriptors, sysfs would look empty. A stat takes none.
	if _, err := os.Stat(rdmaport.DeviceDir); err == nil {
		if err := s.CheckDescriptors(); err != nil {
			return err
		}
	}
	if obstacle := rdmaport.ThisHost().SureObstacle(); obstacle != "" {
		return errors.New(obstacle)
	}
	return nil
}

// CheckDescriptors implements [System].
func (*OS) CheckDescriptors() error { return ofi.CheckDescriptors() }

// Load implements [System].
func (*OS) Load() (ofi.Library, error) { return ofi.Load() }

// Woken implements [System].
func (*OS) Woken() {}

// Sysfs implements [System].
func (*OS) Sysfs() fs.FS { return os.DirFS("/sys") }

// BindsOnlyIPv6 implements [System].
func (*OS) BindsOnlyIPv6() bool {
	setting, _ := os.ReadFile("/proc/sys/net/ipv6/bindv6only") // Linux's default is 0.
	return bytes.HasPrefix(setting, []byte("1"))
}

// Source implements [System]. Connecting a UDP socket consults the routing table, and sends nothing.
func (*OS) Source(local netip.Addr, remote netip.AddrPort) (netip.Addr, error) {
	c, err := net.DialUDP("udp", net.UDPAddrFromAddrPort(netip.AddrPortFrom(local, 0)), net.UDPAddrFromAddrPort(remote))
	if err != nil {
		return netip.Addr{}, err
	}
	defer c.Close()
	return c.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

// Prefixes implements [System].
func (*OS) Prefixes() []netip.Prefix {
	var prefixes []netip.Prefix
	addrs, _ := net.InterfaceAddrs() // After a failure, only loopback is known to be local.
	for _, a := range addrs {
		if prefix, err := netip.ParsePrefix(a.String()); err == nil {
			prefixes = append(prefixes, prefix)
		}
	}
	return prefixes
}

// SocketDirEnv names that directory.
const SocketDirEnv = "FABRICNET_SOCKET_DIR"

// SocketDir implements [System].
func (*OS) SocketDir() string { return strings.TrimSpace(os.Getenv(SocketDirEnv)) }

// ForeignNamespace implements [System].
func (s *OS) ForeignNamespace() string {
	s.findHome.Do(func() {
		// A new goroutine has to ask, because a thread that enters another namespace
		// is locked to its goroutine. Even the main thread may be such a one.
		name := make(chan string)
		go func() { name <- threadNamespace() }()
		s.homeNamespace = <-name
	})
	if name := threadNamespace(); name != s.homeNamespace {
		return name
	}
	return ""
}

func threadNamespace() string {
	name, _ := os.Readlink("/proc/thread-self/ns/net") // Without /proc, all threads look alike.
	return name
}
