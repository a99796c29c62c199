package rdm

import (
	"context"
	"net"
	"net/netip"

	"github.com/fabricnet/fabricnet/internal/ofi"
	"github.com/fabricnet/fabricnet/internal/progress"
	"github.com/fabricnet/fabricnet/internal/provider"
	"github.com/fabricnet/fabricnet/internal/wire"
)

// A medium is what differs between endpoints across a network and those in
// shared memory.
type medium interface {
	// dial, listen and accept make control sockets. accept returns nil for a
	// client that must not be served.
	dial(ctx context.Context, local, remote netip.AddrPort) (*control, error)
	listen(network string, addr netip.AddrPort) (net.Listener, netip.AddrPort, error)
	accept(net.Conn) *control

	// admit calls grant when a further endpoint may be opened for the client.
	admit(ctx context.Context, cs *control, grant func(context.Context) error) error
	// checkLibrary returns an error if the two releases of libfabric cannot talk.
	checkLibrary(listener, dialer ofi.Version) error
	// openDomain opens a domain on the path, which the peer can wake through socket.
	openDomain(p *provider.Provider, path ofi.Path, id identity, cs *control, socket *wakeSocket, now func() progress.Time) (wakingDomain, error)
	// checkName returns an error if the peer's endpoint cannot have the name.
	checkName(id identity, name []byte) error
	// cleanUp follows a handshake, however that has ended.
	cleanUp(wire.Token)
}

func mediumOf(p *provider.Provider) medium {
	if p.SharedMemory {
		return sharedMemory{p.Set}
	}
	return network{p.Set}
}

// An identity names one of a pair of endpoints.
type identity struct {
	token  wire.Token
	dialer bool
}

// A wakingDomain is a domain whose peer can wake it through a wakeSocket.
type wakingDomain interface {
	ofi.Domain
	// expecting reports whether a completion is due that no wake-up will announce.
	expecting() bool
}
