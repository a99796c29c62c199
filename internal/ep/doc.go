// Package ep turns a lane into links: reliable, ordered carriers of frames, one for each connection.
//
// An [Endpoint] packs its links' frames into messages, and a [Lane] carries those. An exclusive
// endpoint has one link and ends with it; a shared one has any number. Package ofilane has the lane
// on a libfabric endpoint, which packages msg and rdm get connected, and package shm has the one on
// a shared ring. Package session decides which endpoint a link takes.
//
// Unless it says otherwise, every method here needs the lock of the endpoint's shard.
package ep
