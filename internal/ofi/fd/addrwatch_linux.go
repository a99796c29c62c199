package fd

import (
	"fmt"
	"net"
	"net/netip"
	"os"

	"golang.org/x/sys/unix"
)

// An AddrWatch notices when an address leaves its interface. The RDMA connection
// manager ties a listener to that interface's device, and says nothing then.
type AddrWatch struct {
	fd      int // hears of every change of address
	ip      netip.Addr
	iface   string
	changed bool // a change has not been looked into yet
}

// NewAddrWatch makes changes of address wake s.
func NewAddrWatch(ip netip.Addr, s *WaitSet) (*AddrWatch, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, os.NewSyscallError("socket", err)
	}
	w := &AddrWatch{fd: fd, ip: ip}
	groups := &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR}
	err = os.NewSyscallError("bind", unix.Bind(fd, groups))
	if err == nil {
		err = s.Watch(fd)
	}
	if err == nil {
		w.iface, err = InterfaceOf(ip)
	}
	if err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

// Check returns an error if the address has left its interface.
func (w *AddrWatch) Check() error {
	var discard [1]byte
	for {
		// ENOBUFS means that there were too many changes to queue.
		if _, err := unix.Read(w.fd, discard[:]); err != nil && err != unix.ENOBUFS { //nolint:errorlint // It is bare.
			break
		}
		w.changed = true
	}
	if !w.changed {
		return nil
	}
	// Out of descriptors it cannot tell, and looks again at the next wake-up.
	iface, err := InterfaceOf(w.ip)
	w.changed = err != nil
	if err == nil && iface != w.iface {
		return fmt.Errorf("%v has left %s: %w", w.ip, w.iface, unix.EADDRNOTAVAIL)
	}
	return nil
}

// Close ends the watch.
func (w *AddrWatch) Close() { _ = unix.Close(w.fd) }

// InterfaceOf names the interface that has an address, if any does.
func InterfaceOf(ip netip.Addr) (string, error) {
	interfaces, err := net.Interfaces()
	for _, ifi := range interfaces {
		addrs, err := ifi.Addrs()
		if err != nil {
			return "", err
		}
		for _, a := range addrs {
			if n, ok := a.(*net.IPNet); ok && n.IP.Equal(ip.AsSlice()) {
				return ifi.Name, nil
			}
		}
	}
	return "", err
}
