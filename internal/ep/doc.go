// Package ep turns a connected libfabric endpoint into links: reliable, ordered
// carriers of frames, one for each connection.
//
// An [Endpoint] has a send ring, a receive ring and credit for each direction.
// An exclusive endpoint carries one link and ends with it; a shared one carries
// any number. Packages msg and rdm get endpoints connected, and package session
// decides which of them a link takes.
//
// Unless it says otherwise, every method here needs the lock of the endpoint's shard.
package ep
