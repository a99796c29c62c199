// Package rdmaport reads what Linux says of this host's RDMA ports.
package rdmaport

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// A Port is one port of an RDMA device. What sysfs does not tell is left zero.
type Port struct {
	Device    string
	Port      string
	State     string // such as ACTIVE or DOWN
	LinkLayer string // InfiniBand or Ethernet
	Protocols []string
	Rate      string
	Interface string
	MTU       int // the interface's; RDMA's own is not in sysfs
}

const iwarp = "iWARP"

// IsIWARP reports whether the port carries RDMA over TCP.
func (p Port) IsIWARP() bool { return slices.Contains(p.Protocols, iwarp) }

// Rate returns the speed of a device's fastest port in bytes a microsecond, or 0 if it has none.
func Rate(sys fs.FS, device string) (fastest int) {
	for _, file := range glob(sys, "class/infiniband/"+device+"/ports/*/rate") {
		var gigabits float64
		_, _ = fmt.Sscan(read(sys, file), &gigabits) // Then it stays zero.
		fastest = max(fastest, int(gigabits*125))
	}
	return fastest
}

// IsSoftIWARP reports whether one of this host's devices is Linux's software iWARP.
func IsSoftIWARP(sys fs.FS, device string) bool {
	return strings.HasPrefix(read(sys, "class/infiniband", device, "node_desc"), "Software iWARP")
}

// List returns the RDMA ports in sys, which is sysfs.
func List(sys fs.FS) []Port {
	ports := States(sys)
	for i := range ports {
		ports[i].describe(sys)
	}
	return ports
}

// States is List without what describe adds, which takes hundreds of reads for a RoCE port.
func States(sys fs.FS) []Port {
	var ports []Port
	for _, dir := range glob(sys, "class/infiniband/*/ports/*") {
		ports = append(ports, Port{
			Device:    path.Base(path.Dir(path.Dir(dir))),
			Port:      path.Base(dir),
			State:     label(read(sys, dir, "state")),
			LinkLayer: read(sys, dir, "link_layer"),
		})
	}
	return ports
}

func (p *Port) describe(sys fs.FS) {
	device := path.Join("class/infiniband", p.Device)
	dir := path.Join(device, "ports", p.Port)
	p.Rate = read(sys, dir, "rate")
	switch {
	case label(read(sys, device, "node_type")) == "RNIC":
		p.Protocols = []string{iwarp}
	case p.LinkLayer == "Ethernet":
		p.Protocols = roceVersions(sys, dir)
	}
	p.Interface = netdev(sys, device, p.Port)
	if p.Interface != "" {
		p.MTU, _ = strconv.Atoi(read(sys, "class/net", p.Interface, "mtu"))
	}
}

func roceVersions(sys fs.FS, port string) []string {
	var versions []string
	for _, file := range glob(sys, path.Join(port, "gid_attrs/types/*")) {
		if v := read(sys, file); v != "" { // Unused entries cannot be read.
			versions = append(versions, strings.TrimPrefix(v, "IB/"))
		}
	}
	slices.Sort(versions)
	return slices.Compact(versions)
}

// netdev returns the network interface that gives a port its IP addresses.
func netdev(sys fs.FS, device, port string) string {
	for _, file := range glob(sys, path.Join(device, "ports", port, "gid_attrs/ndevs/*")) {
		if name := read(sys, file); name != "" {
			return name
		}
	}
	// IP over InfiniBand has no GID entry, and counts ports from zero.
	for _, dir := range glob(sys, path.Join(device, "device/net/*")) {
		if n, err := strconv.Atoi(read(sys, dir, "dev_port")); err == nil && strconv.Itoa(n+1) == port {
			return path.Base(dir)
		}
	}
	return ""
}

func glob(sys fs.FS, pattern string) []string {
	names, _ := fs.Glob(sys, pattern) // A name that makes a bad pattern matches nothing.
	return names
}

func read(sys fs.FS, elem ...string) string {
	data, _ := fs.ReadFile(sys, path.Join(elem...))
	return strings.TrimSpace(string(data))
}

// label returns "ACTIVE" for "4: ACTIVE".
func label(s string) string {
	_, name, _ := strings.Cut(s, ": ")
	return name
}
