// Package ep turns libfabric endpoints into links: reliable, ordered carriers
// of frames, one for each connection.
//
// A channel is one endpoint with its rings and its credit for receives. On a
// connected (MSG) endpoint it carries one link, and on an RDM endpoint all
// the links to one peer process. Channels live in shards, each a domain with
// one lock and one progress goroutine.
//
// The shard's lock guards the shard, its pool, its channels, their links and
// the streams on those. Locks are taken in this order: a shard's, then a
// group's or a listener's queue's. No user code runs under any of them.
package ep
