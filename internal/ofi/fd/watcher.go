package fd

import (
	"net"
	"net/netip"
)

// A Watcher hears of a tcp listener's clients on their way to the provider. Its fields may be nil.
type Watcher struct {
	// Hold is asked about each new client, and returns nil for one that can only be the provider's. It must not block.
	Hold func(client, local netip.AddrPort) Hold
	// OnStranger is told of each other client that has gone without a request. It must not block.
	OnStranger func(client netip.AddrPort)
	// OnShortage is called again and again while clients wait for descriptors.
	OnShortage func()
}

// A Hold keeps a client from the provider until its first bytes show whose it is. Its methods must not block.
type Hold interface {
	// Wants reports whether a client that begins with these bytes is to be taken from the provider.
	Wants(first []byte) bool
	// End is called once, with the client if that has been taken, and otherwise with nil.
	End(net.Conn)
}

// FirstBytes is the most that [Hold.Wants] is shown.
const FirstBytes = 16
