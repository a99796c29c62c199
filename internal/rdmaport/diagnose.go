package rdmaport

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"slices"
	"strings"
)

// DeviceDir holds the files through which a process uses RDMA devices.
const DeviceDir = "/dev/infiniband/"

// A Host is where to look for what verbs needs.
type Host struct {
	Sys fs.FS
	// Open reports whether this process can open a device file for reading and writing.
	Open func(file string) error
	// HasAddress reports whether a network interface has an IP address that RDMA can use.
	HasAddress func(name string) bool
}

// ThisHost returns the Host that the process runs on.
func ThisHost() Host { return Host{os.DirFS("/sys"), openDevice, hasAddress} }

func openDevice(file string) error {
	f, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	return f.Close()
}

func hasAddress(name string) bool {
	ifi, err := net.InterfaceByName(name)
	if err != nil {
		return false
	}
	addrs, _ := ifi.Addrs() // Then none is known.
	return len(addrs) > 0
}

// Obstacle returns the first thing that keeps verbs from working on the named device,
// with its remedy, or "" if it finds none. Without a name, any one device will do.
func (h Host) Obstacle(device string) string {
	return h.obstacle(List(h.Sys), device, h.portObstacle)
}

// SureObstacle is Obstacle for any device, and only for what leaves libfabric nothing to
// find: no device, no access to one, or no link. It takes a few reads for each port.
// What Obstacle says of addresses can be wrong where a VLAN has them.
func (h Host) SureObstacle() string { return h.obstacle(States(h.Sys), "", linkObstacle) }

func (h Host) obstacle(ports []Port, device string, obstacleOf func(Port) string) string {
	if len(ports) == 0 {
		return `this host has no RDMA device, or its kernel driver is not loaded ("rdma link" lists none)`
	}
	ports = slices.DeleteFunc(ports, func(p Port) bool { return !matches(p.Device, device) })
	if len(ports) == 0 {
		return "" // The caller knows which names libfabric would have taken.
	}
	if obstacle := h.fileObstacle(device); obstacle != "" {
		return obstacle
	}
	var obstacles []string
	for _, p := range ports {
		obstacle := obstacleOf(p)
		if obstacle == "" {
			return ""
		}
		obstacles = append(obstacles, obstacle)
	}
	return strings.Join(obstacles, "; ")
}

func matches(device, wanted string) bool { return wanted == "" || strings.EqualFold(device, wanted) }

// fileObstacle needs one device's file, since a container may be given only one.
func (h Host) fileObstacle(device string) string {
	obstacle := `the kernel module ib_uverbs is not loaded: run "modprobe ib_uverbs"`
	for _, file := range glob(h.Sys, "class/infiniband_verbs/uverbs*") {
		if obstacle != "" && matches(read(h.Sys, file, "ibdev"), device) {
			obstacle = h.openObstacle(DeviceDir+path.Base(file), "pass /dev/infiniband to the container")
		}
	}
	if obstacle != "" {
		return obstacle
	}
	return h.openObstacle(DeviceDir+"rdma_cm", `run "modprobe rdma_ucm", and pass it to the container if there is one`)
}

func (h Host) openObstacle(file, ifMissing string) string {
	switch err := h.Open(file); {
	case err == nil:
		return ""
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Sprintf("%s does not exist: %s", file, ifMissing)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Sprintf("this process has no permission for %s: give its user or its container read and write access", file)
	default:
		return err.Error()
	}
}

func (p Port) name() string { return p.Device + " port " + p.Port }

func linkObstacle(p Port) string {
	if p.Active() {
		return ""
	}
	return fmt.Sprintf("%s is %s: %s", p.name(), p.State, p.Remedy())
}

func (h Host) portObstacle(p Port) string {
	name := p.name()
	switch {
	case !p.Active():
		return linkObstacle(p)
	case p.Interface == "" && p.LinkLayer == "InfiniBand":
		return name + ` has no network interface: run "modprobe ib_ipoib", and give the interface an IP address`
	case !p.HasInterface():
		return name + " has no interface in this network namespace: give the container the host's network, or an interface on that port"
	case !h.HasAddress(p.Interface):
		return fmt.Sprintf("%s has no IP address: give one to the interface %s", name, p.Interface)
	}
	return ""
}

// Active reports whether the port's link is up.
func (p Port) Active() bool { return p.State == "ACTIVE" }

// HasInterface reports whether the port's interface is in this network namespace.
// sysfs also names one that is in another, but gives no MTU for it.
func (p Port) HasInterface() bool { return p.MTU > 0 }

// Remedy says what to do about a port that is not active.
func (p Port) Remedy() string {
	if p.LinkLayer == "InfiniBand" {
		return "check the cable, and that a subnet manager is running"
	}
	return "check the cable, and that the interface is up"
}
