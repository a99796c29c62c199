// Package shm is the provider shm: a lane on a ring in memory that two processes of one host
// share. It uses neither libfabric nor cgo.
//
// Each end owns a sealed memfd, and writes only to that. The file has the end's control words, and
// the ring for the messages that it sends. A Unix socket finds the listener, passes the two
// files, wakes an end that sleeps, and tells when the peer has gone.
//
// A ring is a chain of segments. The sender fills one, and then names the next. The receiver gives
// each back when no stream has bytes in it any more, so a slow reader holds up only the segments
// that it is in. The sender grows its ring by itself, and what it has published outlives it.
//
// Nothing in the peer's file is trusted, and the peer can change any byte of either file at any time.
package shm
