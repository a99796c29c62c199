// Package ep turns a connected libfabric endpoint into links: reliable, ordered
// carriers of frames, one for each connection.
//
// An [Endpoint] has a send ring, a receive ring and credit for each direction.
// A MSG endpoint carries one link, and an RDM endpoint all the links to one
// peer process. Packages msg and rdm get endpoints connected.
//
// Unless it says otherwise, every method here needs the lock of the endpoint's shard.
package ep
