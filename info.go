package fabricnet

import (
	"net"
	"slices"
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
	info := c.info
	info.Skipped = slices.Clone(info.Skipped)
	return info
}

// InfoOf reports what carries c, and false if that is not a [Conn]. It sees
// through wrappers that have a NetConn method, as [crypto/tls.Conn] has.
func InfoOf(c net.Conn) (Info, bool) {
	for {
		switch v := c.(type) {
		case *Conn:
			return v.Info(), true
		case interface{ NetConn() net.Conn }:
			c = v.NetConn()
		default:
			return Info{}, false
		}
	}
}
