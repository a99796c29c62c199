package fabricnet

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/fabricnet/fabricnet/internal/provider"
)

// Info tells what carries a connection.
type Info struct {
	Provider string // as named in Config.Providers
	Device   string // the RDMA device, where there is one
	Skipped  []Skip // why a dialer did not use the providers listed earlier
	Shared   bool   // whether its fabric endpoint may carry other connections too
}

// ListenerInfo tells which providers a listener serves.
type ListenerInfo struct {
	Providers []string // serving now
	Skipped   []Skip   // listed, but not serving
}

// A Skip names a listed provider that is not in use, and says why.
type Skip struct {
	Provider string
	Reason   string
}

// Info reports what carries the connection. It stays valid after Close.
func (c *Conn) Info() Info {
	if !c.ok() {
		return Info{}
	}
	return c.copyInfo()
}

func (c *connection) copyInfo() Info {
	info := c.info
	info.Skipped = slices.Clone(info.Skipped)
	return info
}

// InfoOf reports what carries c, and false if that is not a [Conn]. It sees
// through wrappers that have a NetConn method, as [crypto/tls.Conn] has.
func InfoOf(c net.Conn) (Info, bool) {
	conn, ok := unwrap(c)
	return conn.Info(), ok
}

// StatsOf is to [Conn.Stats] what [InfoOf] is to [Conn.Info].
func StatsOf(c net.Conn) (Stats, bool) {
	conn, ok := unwrap(c)
	return conn.Stats(), ok
}

func unwrap(c net.Conn) (*Conn, bool) {
	for {
		switch v := c.(type) {
		case *Conn:
			return v, true
		case interface{ NetConn() net.Conn }:
			c = v.NetConn()
		default:
			return nil, false
		}
	}
}

// ProviderInfo tells whether this host has a provider.
type ProviderInfo struct {
	Name    string
	Err     error // why it cannot be used, or nil
	Devices []Device
}

// A Device is an adapter or a network interface on which a provider can run.
type Device struct {
	Name  string // An adapter's is what Config.Device takes.
	Addrs []netip.Addr
}

// Providers lists every provider that fabricnet knows, listed or not, with its
// devices on this host. It loads libfabric, which takes up to 400 ms, so a program
// whose dials on a fabric have short timeouts should call it as it starts. Once ctx has ended,
// its error stands for the providers that were yet to be examined.
func Providers(ctx context.Context) []ProviderInfo {
	var list []ProviderInfo
	for _, name := range provider.Names() {
		p, _ := provider.Lookup(name)
		devices, err := p.Devices(ctx)
		info := ProviderInfo{Name: name, Err: err}
		for _, d := range devices {
			info.Devices = append(info.Devices, Device(d))
		}
		list = append(list, info)
	}
	return append(list, ProviderInfo{Name: kernelName})
}
