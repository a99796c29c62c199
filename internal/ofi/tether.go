//go:build linux && cgo && !nofabric

package ofi

import (
	"fmt"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// A tether notices when an address leaves its interface. The RDMA connection
// manager ties a listener to that interface's device, and says nothing then.
type tether struct {
	fd      int // hears of every change of address
	ip      netip.Addr
	iface   string
	changed bool // and not looked into yet
}

// newTether makes changes of address wake s.
func newTether(ip netip.Addr, s *sleeper) (*tether, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	t := &tether{fd: fd, ip: ip}
	groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}
	if err = os.NewSyscallError("bind", unix.Bind(fd, groups)); err == nil {
		err = s.Watch(fd)
	}
	if err == nil {
		t.iface, err = interfaceOf(ip)
	}
	if err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

func (t *tether) check() error {
	var discard [1]byte
	for {
		// ENOBUFS means that there were too many changes to queue.
		if _, err := unix.Read(t.fd, discard[:]); err != nil && err != unix.ENOBUFS { //nolint:errorlint // It is bare.
			break
		}
		t.changed = true
	}
	if !t.changed {
		return nil
	}
	// Out of descriptors it cannot tell, and looks again at the next wake-up.
	iface, err := interfaceOf(t.ip)
	if t.changed = err != nil; err == nil && iface != t.iface {
		return fmt.Errorf("%v has left %s: %w", t.ip, t.iface, unix.EADDRNOTAVAIL)
	}
	return nil
}

func (t *tether) close() { _ = unix.Close(t.fd) }
